"""Summary statistics: an AnnData without samples, whose probes' tests lie where ``ewas`` stores its own."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import FORMAT, build_of
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._utils.checks import check_choice
from dmrkit._utils.files import replacing
from dmrkit.io._write_text import write_text

KEY, META = "ewas", "meta"
COHORT_ESTIMATES, COHORT_ERRORS = "cohort_estimates", "cohort_errors"
COHORT_NULL_ERRORS = "cohort_null_errors"
UNKNOWN_CONTRAST = "summary statistics"
SHARED_PARAMS = ("tool", "contrast", "covariates", "comparison", "scale")
"""The only parameters that leave a cohort; the others name samples."""
_SEPARATORS = {".tsv": "\t", ".csv": ","}


def probe_tests(
    estimate: Floats, error: Floats, statistic: Floats, log_p: Floats, delta_beta: Floats, state: Codes
) -> pd.DataFrame:
    """Return the table that ``ewas`` would store. NaN stands for what is not known."""
    p_values = tails.corrected(log_p, "fdr_bh", int(np.sum(state == status.OK)))
    table = result_table(estimate, delta_beta, statistic, p_values._replace(margin=tails.Z_CRITICAL * error))
    return table.assign(se=error, status=status_labels(state))


def without_samples(
    var: pd.DataFrame, tests: pd.DataFrame, genome: str | None, params: Mapping[str, Any], key: str = KEY
) -> AnnData:
    """Return the object of a table from :func:`probe_tests`."""
    recorded = {"format": FORMAT} | ({"genome": genome} if genome else {})
    adata = AnnData(obs=pd.DataFrame(index=pd.Index([], dtype="str")), var=var, uns={"dmrkit": recorded})
    log_p = -np.log(10) * tests["neg_log10_p"].to_numpy()
    summary = {"n_tests": int(np.sum(~np.isnan(log_p))), "inflation": tails.inflation(log_p, 1)}
    Result(tests.set_axis(var.index), details=summary, params={"correction": "fdr_bh", **params}).write(adata, key)
    return adata


def tests_key(adata: AnnData) -> str:
    """Return where summary statistics have their tests of single probes."""
    return META if META in adata.varm and KEY not in adata.varm else KEY


def keep_cohorts(
    adata: AnnData, names: list[str], estimates: Floats, errors: Floats, null_errors: Floats | None = None
) -> None:
    """Store probes x cohorts beside their meta-analysis."""
    for name, values in ((COHORT_ESTIMATES, estimates), (COHORT_ERRORS, errors), (COHORT_NULL_ERRORS, null_errors)):
        if values is not None:
            adata.varm[name] = pd.DataFrame(values, adata.var_names, names, copy=False)


def check_table_path(path: str | PathLike[str]) -> str:
    """Return the separator that a table's name calls for."""
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    check_choice("The suffix of path", suffix, _SEPARATORS)
    return _SEPARATORS[suffix]


def write_table(summary: AnnData, path: str | PathLike[str]) -> None:
    """Write the tests of summary statistics for any program, with columns that say what they are."""
    result, var = Result.read(summary, tests_key(summary)), pd.DataFrame(summary.var)
    places = pd.DataFrame({"chr": var["Chromosome"], "pos": var["Start"] + 1}) if "Start" in var else var[[]]
    stated = {"contrast": result.params["contrast"], "effect_scale": result.params.get("effect")}
    stated["genome"] = build_of(summary) if "Start" in var else None
    table = pd.concat([places, result.probes.drop(columns=["padj"])], axis=1).reset_index(names="probe_id")
    table = table.assign(
        **{name: pd.Categorical([value]).repeat(len(table)) for name, value in stated.items() if value}
    )
    with replacing(path) as temporary:
        write_text(table, temporary, check_table_path(path), na_rep="NA")
