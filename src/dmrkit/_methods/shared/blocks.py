"""Blocks of correlated neighbouring probes."""

import hashlib

import numpy as np
import pandas as pd

from dmrkit._core.chunks import walk
from dmrkit._core.container import Data, stored_result
from dmrkit._core.results import probe_table
from dmrkit._core.values import Scale, Values
from dmrkit._design.provenance import describe_inputs
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels import status
from dmrkit._kernels.correlation import neighbour_correlations
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._methods.shared.analysis import Tool
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.log import logger
from dmrkit.tl._docs import shared_docs

RHO, MAX_GAP = 0.5, 1000


def _all_samples(tool: Tool) -> Values:
    rows = np.argsort(tool.adata.obs_names.to_numpy(str))
    return Values(tool.adata, tool.params["layer"], tool.params["scale"], rows)


def _fingerprint(tool: Tool, values: Values) -> str:
    """Digest what blocks depend on: the samples, the probes' places, and the values of some probes."""
    columns = tool.genome.columns
    spot_check = np.nan_to_num(values.read(columns[:: len(columns) // 64 + 1])).astype("<f4")
    samples = "\t".join(tool.adata.obs_names[values.rows]).encode()
    return hashlib.sha256(samples + tool.genome.offsets.astype("<i8").tobytes() + spot_check.tobytes()).hexdigest()


def _segment(tool: Tool, values: Values, rho: float, max_gap: int | None) -> Ints:
    correlations = walk(
        values,
        tool.genome.columns,
        lambda chunk: neighbour_correlations(chunk.betas),
        label="segment_blocks",
        n_jobs=tool.params["n_jobs"],
        overlap=1,
    )
    near = np.diff(tool.genome.offsets) <= min(
        CHROMOSOME_SPACING // 2, CHROMOSOME_SPACING if max_gap is None else max_gap
    )
    return bounds_of(near & (correlations > rho))


def block_bounds(tool: Tool, key: str) -> Ints:
    """Return the stored blocks if they were made from these data, else new ones, and record their parameters."""
    values, adata = _all_samples(tool), tool.adata
    if key == "blocks" and key not in adata.uns:
        tool.params |= {"rho": RHO, "max_gap": MAX_GAP}
        return _segment(tool, values, RHO, MAX_GAP)
    stored = stored_result(adata, key)["params"]
    if stored["tool"] != "segment_blocks":
        raise ValueError(f"blocks={key!r} is a result of {stored['tool']}, not of segment_blocks.")
    rho, max_gap = stored["rho"], stored.get("max_gap")
    tool.params |= {"rho": rho, "max_gap": max_gap}
    if key in adata.varm and stored["fingerprint"] == _fingerprint(tool, values):
        blocks = pd.DataFrame(adata.varm[key])["region"]
        return bounds_of(np.diff(blocks.to_numpy(np.int64, na_value=-1)[tool.genome.columns]) == 0)
    logger.warning(
        "The blocks in %r were made from other samples, probes or values. Segmenting again with rho=%g, max_gap=%s.",
        key,
        rho,
        max_gap,
    )
    return _segment(tool, values, rho, max_gap)


@shared_docs
def segment_blocks(
    data: Data,
    *,
    rho: float = RHO,
    max_gap: int | None = MAX_GAP,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "blocks",
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Join neighbouring probes whose betas are correlated into blocks, for :func:`gbdmr`.

    Parameters
    ----------
    {data}
    rho
        Neighbours join when their Pearson correlation, over the samples observed in both, is above this.
    max_gap
        And when they are at most this many bases apart. The gbdmr paper has no limit: ``None``.
    {source}
    {target}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``varm[key_added]`` (``region``, the id of each probe's block, and ``status``) and
    ``uns[key_added]`` (``params``, and ``regions`` with each block's extent and ``n_cpgs``).
    """
    tool = Tool("segment_blocks", locals())
    check_between("rho", rho, -1, 1)
    if max_gap is not None:
        check_count("max_gap", max_gap, 0)
    values, genome = _all_samples(tool), tool.genome
    bounds = _segment(tool, values, rho, max_gap)
    regions = genome.spans(np.arange(bounds[-1]), bounds)
    tool.params |= {
        "scale": values.scale,
        "n_clipped": int(values.clipped.sum()),
        "fingerprint": _fingerprint(tool, values),
    }
    logger.info("segment_blocks: %d blocks, %d of them with several CpGs.", len(regions), (regions["n_cpgs"] > 1).sum())
    state = np.full(len(genome.columns), status.OK, np.int8)
    probes = probe_table(tool.adata, regions, genome.columns, run_ids(bounds), state)
    return tool.store(probes, regions=regions, inputs=describe_inputs(data, tool.adata, tool.params))
