"""The blocks of correlated CpGs that gbdmr tests, as a result of their own."""

from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import probe_table
from dmrkit._design.provenance import describe_inputs
from dmrkit._regions.blocks import fingerprint, segment
from dmrkit._utils.log import logger


def segment_blocks(
    data: Data,
    *,
    rho: float = 0.5,
    max_gap: int | None = 1000,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "blocks",
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Join neighbouring probes whose betas are correlated into blocks, for :func:`gbdmr`.

    A probe that does not vary, or has fewer than three values, is in no block and does not end one.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    rho
        Neighbours join when their Pearson correlation, over the samples observed in both, is above this.
    max_gap
        The largest distance, in bases, between neighbours that join. ``None`` sets no limit, as in the gbdmr paper.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (``region``, the id of each probe's block, and
    ``status``) and ``uns[key_added]`` (``params``, and ``regions`` with each block's extent and ``n_cpgs``).

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.segment_blocks(adata, rho=0.7)
    >>> print("largest block:", adata.uns["blocks"]["regions"]["n_cpgs"].max(), "CpGs")
    largest block: 12 CpGs
    >>> dk.tl.gbdmr(adata, "group")  # tests these blocks
    """
    source = Source("segment_blocks", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)

    values = source.values()
    blocks = segment(source, values, rho, max_gap)
    regions = source.places.spans(blocks.kept, blocks.bounds)
    probes = probe_table(source.adata, regions, source.places.columns, blocks.ids, blocks.state)
    n_with_several = (regions["n_cpgs"] > 1).sum()
    logger.info("segment_blocks: %d blocks, %d of them with several CpGs.", len(regions), n_with_several)

    params = source.params | source.places_params
    params["scale"] = values.scale
    params["n_clipped"] = int(values.clipped.sum())
    params["fingerprint"] = fingerprint(source, values)
    details = {"inputs": describe_inputs(data, source.adata, params, probes)}
    return output.store(Result(probes, regions, details, params=params), {"rho": rho, "max_gap": max_gap})
