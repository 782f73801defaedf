"""Summary statistics: an AnnData without samples, whose probes' tests lie where ``ewas`` stores its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import FORMAT, stored_result
from dmrkit._core.results import check_key, status_labels, store, test_table
from dmrkit._inference import tails
from dmrkit._inference.analytic import Verdict
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._methods.shared.analysis import Tool, check_inference
from dmrkit._utils.text import listing

KEY = "ewas"
_NEED_SAMPLES = ("variable", "covariates", "group", "reference", "subject", "n_perms", "layer", "scale")


def probe_tests(
    estimate: Floats, error: Floats, statistic: Floats, log_p: Floats, delta_beta: Floats, state: Codes
) -> pd.DataFrame:
    """Return the table that ``ewas`` would store. NaN stands for what is not known."""
    verdict = Verdict(log_p, tails.adjust(log_p, "fdr_bh", int(np.sum(state == status.OK))), tails.Z_CRITICAL * error)
    table = test_table([""], estimate[:, None], delta_beta[:, None], statistic, verdict)
    return table.assign(se=error, status=status_labels(state))


def without_samples(var: pd.DataFrame, tests: pd.DataFrame, genome: str | None, params: Mapping[str, Any]) -> AnnData:
    """Return the object of a table from :func:`probe_tests`."""
    recorded = {"format": FORMAT} | ({"genome": genome} if genome else {})
    adata = AnnData(obs=pd.DataFrame(index=pd.Index([], dtype="str")), var=var, uns={"dmrkit": recorded})
    log_p = -np.log(10) * tests["neg_log10_p"].to_numpy()
    summary = {"n_tests": int(np.sum(~np.isnan(log_p))), "inflation": tails.inflation(log_p, 1)}
    store(adata, KEY, {**params, "correction": "fdr_bh"}, tests.set_axis(var.index), **summary)
    return adata


class Summaries(Tool):
    """A call of an association tool on summary statistics."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(name, arguments)
        self.calibrated = check_inference(arguments)
        if given := [
            option for option in _NEED_SAMPLES if arguments[option] is not None and np.size(arguments[option])
        ]:
            raise ValueError(f"These are summary statistics without samples, so {listing(given)} cannot apply.")
        check_key(arguments["key_added"], reserved=KEY)
        self.params |= {
            "contrast": stored_result(self.adata, KEY)["params"]["contrast"],
            "rng": None,
            "null": "autocorrelation" if self.calibrated else "published",
        }
        self.table: pd.DataFrame = self.adata.varm[KEY]
