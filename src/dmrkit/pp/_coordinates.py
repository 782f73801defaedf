"""Placing probes on the genome."""

from dmrkit._core.arguments import documented
from dmrkit._core.container import Data, metadata, modality, record_build
from dmrkit._core.results import Result, result_keys
from dmrkit._genome.builds import check_same_build
from dmrkit._utils.checks import check_between
from dmrkit._utils.text import listing
from dmrkit.io._assemble import MIN_MATCH, build_for, with_coordinates
from dmrkit.io._table.tables import Source


@documented
def add_coordinates(
    data: Data,
    probes: Source,
    *,
    genome: str | None = None,
    min_match: float = MIN_MATCH,
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Add a manifest's coordinates and annotation to ``var``, by probe id, and record their build.

    Parameters
    ----------
    probes
        A manifest, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`dmrkit.io.read_manifest`.
    genome
        Its build. Required, unless ``probes`` comes from ``read_manifest``.
    min_match
        The share of probes that the manifest must have; fewer point to another array. The rest get no coordinates.
    """
    check_between("min_match", min_match, 0, 1)
    adata, build = modality(data, mod), build_for(probes, genome)
    if located := [key for key in result_keys(adata) if Result.read(adata, key).has_regions]:
        check_same_build(build, metadata(adata).get("genome"), f"Each of the stored results {listing(located)}")
    var = with_coordinates(adata.var, probes, build, min_match)
    data = data.copy() if copy else data
    adata = modality(data, mod)
    adata.var = var
    record_build(adata, build)
    return data if copy else None
