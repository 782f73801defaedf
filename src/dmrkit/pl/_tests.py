"""What the plots of all of a result's tests share."""

from anndata import AnnData

from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._design.provenance import stored_result
from dmrkit._utils.checks import check_between


def stored_tests(adata: AnnData, key: str, alpha: float) -> Result:
    """Return a result that has p-values along the genome."""
    check_between("alpha", alpha, 1e-300, 1)
    if "neg_log10_p" not in (result := stored_result(adata, key)).tests:
        raise ValueError(
            f"{key!r} is a result of {result.tool}, which tests nothing along the genome.{result.elsewhere(key)}"
        )
    return result


def headline(params: Params) -> str:
    """Name the tool, the contrast and any threshold."""
    if params["tool"] == "read_sumstats":
        return str(params["contrast"])
    threshold = f", beyond {params['min_delta']:g}" if params.get("min_delta") else ""
    return f"{params['tool']}, {params['contrast']}{threshold}"
