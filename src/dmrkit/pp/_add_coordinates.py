"""Placing probes on the genome."""

from dmrkit._core.container import Data, metadata, modality, record_build
from dmrkit._core.results import Result, result_keys
from dmrkit._genome.builds import check_same_build
from dmrkit._utils.checks import check_between
from dmrkit._utils.text import listing
from dmrkit.io._assemble import MIN_MATCH, build_for, with_coordinates
from dmrkit.io._table.tables import Source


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
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    probes
        A manifest, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`dmrkit.io.read_manifest`.
    genome
        Its build. Required, unless ``probes`` comes from ``read_manifest``.
    min_match
        The fraction of probes that the manifest must have; fewer suggest the wrong array. The rest get no coordinates.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> import pandas as pd
    >>> adata = dk.io.read_betas(pd.DataFrame(dict(s1=[0.8], s2=[0.4]), index=["cg00000029"]))
    >>> manifest = pd.DataFrame(dict(probe_id=["cg00000029"], chrom=["chr16"], position=[53468112]))
    >>> dk.pp.add_coordinates(adata, manifest, genome="hg19")  # or "450k" in place of the table
    >>> adata.var
               Chromosome     Start       End genome
    cg00000029      chr16  53468111  53468112   hg19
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
