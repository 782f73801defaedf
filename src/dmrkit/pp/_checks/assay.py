"""Whether the assay worked: detection, bisulfite conversion and the other controls."""

import pandas as pd
from anndata import AnnData

from dmrkit._utils.text import listing
from dmrkit.io._idat.controls import control_metrics
from dmrkit.pp._checks.findings import Checked, Finding
from dmrkit.pp._qc_metrics import n_unusable
from dmrkit.pp._technical import samples_without_controls

LEAST = {
    "conversion": 0.8,
    "intensity": 0.25,
    **dict.fromkeys(("staining_green", "staining_red", "extension_green", "extension_red"), 5.0),
    **dict.fromkeys(("hybridisation", "specificity"), 1.0),
}
"""The limits of the ratios are those of Illumina's BeadArray Controls Reporter."""


def _below_limit(sample: str, name: str, value: float) -> Finding:
    if name == "conversion":
        return Finding(
            sample, "failed", "bisulfite conversion", f"{value:.0%} converted; the limit is {LEAST[name]:.0%}"
        )
    if name == "intensity":
        return Finding(sample, "flagged", name, f"{value:.0%} as bright as the median sample")
    return Finding(sample, "flagged", name.replace("_", ", "), f"a ratio of {value:.2g}; the limit is {LEAST[name]:g}")


def check_assay(adata: AnnData, max_missing: float) -> Checked:
    """Check each sample against fixed limits, and its intensity against the median."""
    missing, undetected = n_unusable(adata, None, by_probe=False) / adata.n_vars
    metrics = pd.DataFrame({"frac_unusable": missing + undetected}, adata.obs_names)
    findings = [
        Finding(
            sample,
            "failed",
            "missing" if absent > max_missing else "failed detection",
            f"{share:.1%} of the probes failed or are missing",
        )
        for (sample, share), absent in zip(metrics["frac_unusable"].items(), missing, strict=True)
        if share > max_missing + 1e-12
    ]
    if "technical" in adata.obsm:
        controls = control_metrics(pd.DataFrame(adata.obsm["technical"])).dropna(axis=1, how="all")
        controls["intensity"] /= controls["intensity"].median()
        metrics = metrics.join(controls)
        for name, values in controls.items():
            findings += [_below_limit(sample, name, value) for sample, value in values[values < LEAST[name]].items()]
    if "conversion" in metrics:
        without = samples_without_controls(adata)
        return Checked(metrics, findings, [f"the control probes of {listing(without)}"] if len(without) else [])
    unchecked = "bisulfite conversion, as it has no control probes" if "hybridisation" in metrics else None
    return Checked(metrics, findings, [unchecked or "the control probes, as there are none"])
