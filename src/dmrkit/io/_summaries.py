"""Summary statistics: an AnnData without samples, whose probes' tests lie where ``ewas`` stores its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import FORMAT
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats

KEY = "ewas"


def probe_tests(
    estimate: Floats, error: Floats, statistic: Floats, log_p: Floats, delta_beta: Floats, state: Codes
) -> pd.DataFrame:
    """Return the table that ``ewas`` would store. NaN stands for what is not known."""
    p_values = tails.corrected(log_p, "fdr_bh", int(np.sum(state == status.OK)))
    table = result_table(estimate, delta_beta, statistic, p_values._replace(margin=tails.Z_CRITICAL * error))
    return table.assign(se=error, status=status_labels(state))


def without_samples(var: pd.DataFrame, tests: pd.DataFrame, genome: str | None, params: Mapping[str, Any]) -> AnnData:
    """Return the object of a table from :func:`probe_tests`."""
    recorded = {"format": FORMAT} | ({"genome": genome} if genome else {})
    adata = AnnData(obs=pd.DataFrame(index=pd.Index([], dtype="str")), var=var, uns={"dmrkit": recorded})
    log_p = -np.log(10) * tests["neg_log10_p"].to_numpy()
    summary = {"n_tests": int(np.sum(~np.isnan(log_p))), "inflation": tails.inflation(log_p, 1)}
    Result(tests.set_axis(var.index), details=summary, params={**params, "correction": "fdr_bh"}).write(adata, KEY)
    return adata
