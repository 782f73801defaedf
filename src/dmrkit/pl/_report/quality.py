"""Which samples failed or are in doubt, and what was done to the raw signals."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import metadata
from dmrkit._core.history import samples_by_step
from dmrkit.pl._checks import SIZE
from dmrkit.pl._controls import controls
from dmrkit.pl._densities import densities
from dmrkit.pl._identity import identity
from dmrkit.pl._report.figures import Figures
from dmrkit.pl._report.tables import as_table
from dmrkit.pl._sex import sex
from dmrkit.pp._checks.findings import KEY

# Each with the metric that it needs.
_PANELS = {
    "outcome": (densities, "Each sample's distribution of betas"),
    "conversion": (controls, "Each sample's bisulfite conversion and intensity"),
    "predicted_sex": (sex, "Each sample's predicted and recorded sex"),
    "foreign_dna": (identity, "Each sample's foreign DNA and closest genotype"),
}
_HEADINGS = {
    "frac_unusable": "Share of probes failed",
    "closest_sample": "Best correlation with a sample",
    "closest_genotype": "Best correlation of SNPs",
    "foreign_dna": "Share of foreign DNA",
}
_STEPS = {
    "noob": "Background and dye bias were corrected by noob (Triche et al. 2013, doi:10.1093/nar/gkt090).",
    "idats": (
        "Values from the IDAT files were masked if they had fewer than {min_beads} beads, or a detection p-value above "
        "{max_detection_p:g} (pOOBAH, Zhou et al. 2018, doi:10.1093/nar/gky691)."
    ),
    "correct_type2": (
        "Type II probes were corrected by beta mixtures, after BMIQ (Teschendorff et al. 2013, "
        "doi:10.1093/bioinformatics/bts680)."
    ),
    "functional": (
        "The quantiles of each probe type's betas were adjusted for {n_pcs} components of the control signals and "
        "the background, after functional normalisation (Fortin et al. 2014, doi:10.1186/s13059-014-0503-2)."
    ),
    "quantile": "Each probe type's betas were quantile-normalised.",
}


def _sentences(step: str, params: Mapping[str, Any]) -> dict[str, str]:
    names = (step, params.get("correction") or params["method"])
    return {name: text.format_map(params) for name, text in _STEPS.items() if name in names}


def preprocessing(adata: AnnData) -> list[str]:
    """Describe the recorded steps, and say so if one was for a part of a joined study."""
    by_step = {step: [params] * adata.n_obs for step, params in metadata(adata).get("preprocessing", {}).items()}
    by_step |= {step: list(own) for step, own in samples_by_step(adata).items()}
    counts = Counter(said for step, own in by_step.items() for one in own for said in _sentences(step, one).items())
    in_order = sorted(counts, key=lambda said: list(_STEPS).index(said[0]))
    partly = " That holds for {:,} of the samples."
    return [said[1] + partly.format(counts[said]) * (counts[said] < adata.n_obs) for said in in_order]


def _heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric.replace("_", " ").capitalize())


def section(figures: Figures) -> dict[str, Any] | None:
    """Return what the page shows of the checks, if there were any."""
    adata = figures.adata
    if KEY not in adata.uns:
        return None
    metrics, findings = adata.uns[KEY]["metrics"], adata.uns[KEY]["findings"].astype("str")
    kept = findings["sample"].isin(adata.obs_names)
    listed = findings.assign(analysis=np.where(kept, "kept", "left out"))
    if "name" in metrics:
        listed.insert(1, "name", findings["sample"].map(metrics["name"]))
    listed = listed[[*listed.columns.drop("detail"), "detail"]]
    return {
        "counts": metrics["outcome"].value_counts().to_dict(),
        "findings": as_table(listed.rename(columns=str.capitalize)),
        "skipped": str(adata.uns[KEY]["skipped"]),
        "figures": [
            figures.embed(None, description, partial(plot, adata), SIZE)
            for metric, (plot, description) in _PANELS.items()
            if metric in metrics
        ],
        "metrics": as_table(pd.DataFrame(metrics).reset_index(names="sample").rename(columns=_heading)),
    }
