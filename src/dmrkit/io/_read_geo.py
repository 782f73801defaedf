"""Series matrices from the Gene Expression Omnibus."""

import re
from pathlib import Path

import numpy as np
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.params import Scale
from dmrkit.io._assemble import assemble, check_options
from dmrkit.io._download import fetch
from dmrkit.io._matrix import read_matrix
from dmrkit.io._samples import SampleTable
from dmrkit.io._series import describe_samples
from dmrkit.io._table.tables import File, FrameTable, Source, open_table
from dmrkit.io._table.text import Delimited

GEO = "https://ftp.ncbi.nlm.nih.gov/geo/series"

_ACCESSION = re.compile(r"(GSE\d+)(-GPL\d+)?")


def _locate(source: File) -> Path:
    if not (isinstance(source, str) and (match := _ACCESSION.fullmatch(source.upper()))):
        return Path(source).expanduser()
    folder = re.sub(r"\d{1,3}$", "nnn", match[1])
    instead = (
        "pass its path. A series on several platforms has a file for each: add the platform, as in 'GSE1-GPL13534'"
    )
    return fetch(f"{GEO}/{folder}/{match[1]}/matrix/{match[0]}_series_matrix.txt.gz", instead=instead)


def read_geo(
    source: File,
    *,
    values: Source | None = None,
    probes: Source | None = None,
    genome: str | None = None,
    scale: Scale = "beta",
    dtype: DTypeLike = np.float64,
) -> AnnData:
    r"""Read a GEO series matrix, with its samples' characteristics as typed columns of ``obs``.

    Parameters
    ----------
    source
        A ``series_matrix.txt`` file, or an accession such as ``"GSE41169"`` to download it once.
    values
        A supplementary table of values, for a series whose matrix has none. It is read as by :func:`read_betas`, and
        joined by accession, title or any other column that holds its ids.
    probes
        A manifest or table of coordinates, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`read_manifest`.
    genome
        The build of the coordinates, such as ``"hg19"``. It is never guessed.
    scale
        ``"m"`` if the values are M-values, ``"linear"`` for expression. They are stored as they are.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.

    Returns
    -------
    Samples x probes. ``obs`` has ``title``, ``source_name``, ``platform_id`` and a column for each characteristic.

    Examples
    --------
    >>> from pathlib import Path
    >>> head = '!Sample_geo_accession\tGSM1\tGSM2\n!Sample_characteristics_ch1\t"age: 34"\t"age: 61"\n'
    >>> table = "!series_matrix_table_begin\nID_REF\tGSM1\tGSM2\ncg00000029\t0.8\t0.4\n!series_matrix_table_end\n"
    >>> _ = Path("series_matrix.txt").write_text(head + table)
    >>> dk.io.read_geo("series_matrix.txt").obs["age"].tolist()
    [34, 61]
    >>> adata = dk.io.read_geo("GSE41169", probes="450k", genome="hg19")  # doctest: +SKIP
    """
    check_options(scale, dtype, probes, genome)
    series = Delimited(_locate(source))
    sheet = SampleTable(FrameTable(describe_samples(series), series.name), None)
    if values is None and not series.preview:
        raise ValueError(
            f"{series.name} describes its samples but has no values. Download the series' supplementary table of "
            "processed values, and pass it as values=."
        )
    table = series if values is None else open_table(values, "values")
    matrix = read_matrix(table, "rows" if values is None else None, dtype, sheet.ids)
    return assemble(matrix, sheet, probes, genome, scale)
