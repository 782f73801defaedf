"""Which samples failed or are in doubt, and what was done to the raw signals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from dmrkit._core.container import metadata
from dmrkit.pl._controls import controls
from dmrkit.pl._densities import densities
from dmrkit.pl._identity import identity
from dmrkit.pl._report.tables import as_table
from dmrkit.pl._sex import sex
from dmrkit.pp._checks.findings import KEY

# Each with the metric that it needs.
_PANELS = {
    "outcome": densities,
    "conversion": controls,
    "predicted_sex": sex,
    "foreign_dna": identity,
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
        "The quantiles of each probe type's betas were adjusted for {n_pcs} components of the control probes, after "
        "functional normalisation (Fortin et al. 2014, doi:10.1186/s13059-014-0503-2)."
    ),
    "quantile": "Each probe type's betas were quantile-normalised.",
}


def preprocessing(adata: AnnData) -> list[str]:
    """Describe the recorded steps."""
    steps = metadata(adata).get("preprocessing", {})
    done = {**steps, **{params.get("correction") or params["method"]: params for params in steps.values()}}
    return [text.format_map(done[name]) for name, text in _STEPS.items() if name in done]


def _draw(adata: AnnData) -> Figure:
    plots = [plot for metric, plot in _PANELS.items() if metric in adata.uns[KEY]["metrics"]]
    n_rows, n_columns = (len(plots) + 1) // 2, min(len(plots), 2)
    figure = Figure((5.5 * n_columns, 3.6 * n_rows), layout="constrained")
    for plot, ax in zip(plots, [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(plots))], strict=True):
        plot(adata, ax=ax)
    return figure


def section(adata: AnnData, embed: Callable[[Figure], object]) -> dict[str, Any] | None:
    """Return what the page shows of the checks, if there were any."""
    if KEY not in adata.uns:
        return None
    metrics, findings = adata.uns[KEY]["metrics"], adata.uns[KEY]["findings"].astype("str")
    kept = findings["sample"].isin(adata.obs_names)
    listed = findings.assign(analysis=np.where(kept, "kept", "left out"))
    if "name" in metrics:
        listed.insert(1, "name", findings["sample"].map(metrics["name"]))
    return {
        "counts": metrics["outcome"].value_counts().to_dict(),
        "n_doubtful": findings["sample"][kept].nunique(),
        "findings": as_table(listed[[*listed.columns.drop("detail"), "detail"]]),
        "skipped": str(adata.uns[KEY]["skipped"]),
        "figure": embed(_draw(adata)),
        "metrics": as_table(
            pd.DataFrame(metrics).reset_index(names="sample").rename(columns=lambda name: name.replace("_", " "))
        ),
    }
