"""A look at a study before any test."""

from pathlib import Path

import pandas as pd
from anndata import AnnData

from dmrkit import pl, pp
from dmrkit._cli.plan import Plan
from dmrkit._cli.prepare import clean
from dmrkit._core.results import remove_result, result_keys
from dmrkit._utils.files import write_h5ad
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._write_text import write_text
from dmrkit.pl._associations import N_SHOWN, outliers
from dmrkit.pp._checks.findings import KEY


def _sample_table(study: AnnData) -> pd.DataFrame:
    """Return all that was measured of each sample, also of those that were dropped."""
    parts = []
    if KEY in study.uns:
        findings = study.uns[KEY]["findings"].astype("str").groupby("sample")["check"].agg("; ".join)
        parts.append(study.uns[KEY]["metrics"].assign(findings=findings))
    if "X_pca" in study.obsm:
        scores = pd.DataFrame(study.obsm["X_pca"], study.obs_names).rename(columns=lambda number: f"PC{number + 1}")
        outlying = outliers(scores).index
        if len(outlying):
            logger.warning("Outlying in the principal components: %s.", listing(outlying))
        parts.append(scores.iloc[:, :N_SHOWN].assign(pca_outlier=pd.array(scores.index.isin(outlying))))
    if "cell_fractions" in study.obsm:
        parts.append(pd.DataFrame(study.obsm["cell_fractions"]))
    return pd.concat([pd.DataFrame(index=study.obs_names), *parts], axis=1).reset_index(names="sample")


def check(study: AnnData, plan: Plan, folder: Path) -> None:
    """Clean a study as a run would, and write the report on its samples, their table, and the study."""
    if not study.n_obs:
        raise ValueError("Summary statistics have no samples to check.")
    # Tests that came with the study are not about the samples that will be left.
    for key in result_keys(study):
        if "contrast" in study.uns[key]["params"]:
            remove_result(study, key)
    clean(study, plan)
    if min(study.shape) >= 3:
        pp.pca(study)
    write_text(_sample_table(study), folder / "sample_checks.tsv")
    pl.report(study, folder / "report.html", figures=folder)
    write_h5ad(study, folder / "study.h5ad")
