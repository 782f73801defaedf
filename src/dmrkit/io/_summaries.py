"""Summary statistics: an AnnData without samples, whose probes' tests lie where ``ewas`` stores its own."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import FORMAT, build_of
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.tables import log_p_of, result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.heterogeneity import Sampled
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._utils.checks import check_choice
from dmrkit._utils.files import replacing
from dmrkit.io._write_text import write_text

KEY = "ewas"
META = "meta"
COHORT_ESTIMATES = "cohort_estimates"
COHORT_ERRORS = "cohort_errors"
COHORT_NULL_ERRORS = "cohort_null_errors"
COHORT_SAMPLING_ERRORS = "cohort_sampling_errors"
COHORT_DF = "cohort_sampling_df"
UNKNOWN_CONTRAST = "summary statistics"
_SEPARATORS = {".tsv": "\t", ".csv": ","}


def probe_tests(
    estimate: Floats, error: Floats, statistic: Floats, log_p: Floats, delta_beta: Floats, state: Codes
) -> pd.DataFrame:
    """Return the table that ``ewas`` would store. NaN stands for what is not known."""
    p_values = tails.corrected(log_p, "fdr_bh", int(np.sum(state == status.OK)))
    table = result_table(estimate, delta_beta, statistic, p_values._replace(margin=tails.Z_CRITICAL * error))
    return table.assign(se=error, status=status_labels(state))


def without_samples(
    var: pd.DataFrame,
    tests: pd.DataFrame,
    genome: str | None,
    params: Params,
    key: str = KEY,
    details: Mapping[str, Any] | None = None,
) -> AnnData:
    """Return the object of a table from :func:`probe_tests`, with any further ``details`` of its result."""
    recorded = {"format": FORMAT} | ({"genome": genome} if genome else {})
    adata = AnnData(obs=pd.DataFrame(index=pd.Index([], dtype="str")), var=var, uns={"dmrkit": recorded})
    log_p = log_p_of(tests)
    overall = {"n_tests": int(np.sum(~np.isnan(log_p))), "inflation": tails.inflation(log_p, 1)}
    defaults: Params = {"correction": "fdr_bh"}
    result = Result(tests.set_axis(var.index), details={**overall, **(details or {})}, params=defaults | params)
    result.write(adata, key)
    return adata


def tests_key(adata: AnnData) -> str:
    """Return where summary statistics have their tests of single probes."""
    return META if META in adata.varm and KEY not in adata.varm else KEY


def keep_cohorts(
    adata: AnnData, names: list[str], sampled: Sampled, errors: Floats, null_errors: Floats | None = None
) -> None:
    """Store probes x cohorts beside their meta-analysis. ``errors`` are those that give the cohorts' p-values."""
    matrices = {
        COHORT_ESTIMATES: sampled.estimates,
        COHORT_ERRORS: errors,
        COHORT_NULL_ERRORS: null_errors,
        COHORT_SAMPLING_ERRORS: sampled.errors,
        COHORT_DF: sampled.df,
    }
    for name, values in matrices.items():
        if values is not None:
            adata.varm[name] = pd.DataFrame(values, adata.var_names, names, copy=False)


def check_table_path(path: str | PathLike[str]) -> str:
    """Return the separator that a table's name calls for."""
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    check_choice("The suffix of path", suffix, _SEPARATORS)
    return _SEPARATORS[suffix]


def write_table(summary: AnnData, path: str | PathLike[str]) -> None:
    """Write the tests of summary statistics for any program, with columns that say what they are."""
    result = Result.read(summary, tests_key(summary))
    var = pd.DataFrame(summary.var)
    stated = {"contrast": result.params["contrast"], "effect_scale": result.params.get("effect")}
    places = var[[]]
    if "Start" in var:
        places = pd.DataFrame({"chr": var["Chromosome"], "pos": var["Start"] + 1})
        stated["genome"] = build_of(summary)

    table = pd.concat([places, result.probes.drop(columns=["padj"])], axis=1).reset_index(names="probe_id")
    for name, value in stated.items():
        if value:
            table[name] = pd.Categorical([value]).repeat(len(table))
    with replacing(path) as temporary:
        write_text(table, temporary, check_table_path(path), na_rep="NA")
