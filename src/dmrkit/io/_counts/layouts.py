"""Which tool wrote a file of counts, and so what its columns hold."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dmrkit.io._table.names import CHROMOSOME, find, plain
from dmrkit.io._table.text import Cells, Delimited

# The SAM specification's code for each name of a modification.
CODES = {
    **{"5mC": "m", "5hmC": "h", "5fC": "f", "5caC": "c", "4mC": "21839", "modC": "C", "6mA": "a", "modA": "A"},
    **{"5hmU": "g", "5fU": "e", "5caU": "b", "modT": "T", "8oxoG": "o", "modG": "G", "Xao": "n", "modN": "N"},
}

_NO_STRAND = {".", "*"}
_STRANDS = {"+", "-", *_NO_STRAND}
_HAPLOTYPES = ({"Total"}, {"hap1"}, {"hap2"})
_BASES = re.compile(r"[ACGTNHWYRKMSBDV]+")
_METHYLDACKEL = re.compile(r"track .*\b(CpG|CHG|CHH)( merged)? methylation levels")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The position of each column that a format has."""

    name: str
    chromosome: int = 0
    start: int = 1
    end: int | None = None
    strand: int | None = None
    context: int | None = None
    modification: int | None = None
    methylated: int | None = None
    unmethylated: tuple[int, ...] = ()
    depth: int | None = None
    called: int | None = None
    """The thousandths of the depth that gave a call, where the depth counts other reads too."""
    n_joined: int | None = None
    """The number of CpGs that were called as one, and for each of which a read was counted."""
    share: int | None = None
    full: int = 100
    """The share of a site that is fully methylated."""
    bed: bool = False
    """Whether positions always count from 0."""
    merged: bool = False
    only_context: str | None = None
    bases_before: int | None = None
    """Where contexts are spelt out in bases, how many of those come before the cytosine."""


def _full_share(table: Delimited, chromosome: int, depth: int, shares: list[int]) -> int:
    """Return 100 if ``freqC``, and ``freqT`` if there is one, are percentages, and 1 if they are fractions."""
    any_methylated = False
    could_be_percent = len(shares) == 1
    wanted: dict[int, Cells] = {chromosome: "labels", depth: "counts", **dict.fromkeys(shares, "numbers")}
    # A file may begin with thousands of unmethylated sites, so its first rows cannot tell.
    for batch in table.stream(wanted):
        if any((batch[j] > 1).any() for j in shares):
            return 100
        share = np.nan_to_num(batch[shares[0]])
        any_methylated |= bool(share.any())
        # As a percentage, any share above 0 has to stand for one read at least.
        could_be_percent &= bool((np.rint(share * batch[depth] / 100) >= 1)[share > 0].all())
    if any_methylated and could_be_percent:
        raise ValueError(
            f"No freqC of {table.name} is above 1, and its sites are deep enough for these to be percentages or "
            "fractions. Add the column freqT or numCs."
        )
    return 1


def _by_names(table: Delimited, width: int) -> Layout | None:
    """Return the layout of DSS's or methylKit's table. R writes no name above the rows' own."""
    header = [""] * (width - len(table.above)) + list(table.above)
    chromosome, start = find(header, CHROMOSOME), find(header, ("base", "pos", "position", "start"))
    depth, methylated = find(header, ("coverage", "n")), find(header, ("numcs", "x"))
    share, rest = (find(header, [name]) if methylated is None else None for name in ("freqc", "freqt"))
    if chromosome is None or start is None or depth is None or (methylated is None and share is None):
        return None
    shares = [column for column in (share, rest) if column is not None]
    return Layout(
        name="a table of DSS or methylKit",
        chromosome=chromosome,
        start=start,
        strand=find(header, ["strand"]),
        depth=depth,
        methylated=methylated,
        share=share,
        full=100 if share is None else _full_share(table, chromosome, depth, shares),
    )


def _nanopolish(table: Delimited, width: int) -> Layout | None:
    """Return the layout of the methylation frequencies of nanopolish or f5c."""
    header = list(table.above)
    if find(header, ["loglikratio"]) is not None:
        raise ValueError(
            f"{table.name} has nanopolish's calls for single reads. Sum them with calculate_methylation_frequency.py."
        )
    if find(header, ["calledsites", "calledsitesmethylated", "methylatedfrequency"]) is None:
        return None

    def column(*names: str) -> int:
        position = find(header, [plain(name) for name in names])
        if position is None or position >= width:
            raise ValueError(f"{table.name} is read as nanopolish's frequencies, but lacks the column {names[0]!r}.")
        return position

    return Layout(
        name="nanopolish's frequencies",
        chromosome=column("chromosome"),
        start=column("start"),
        n_joined=column("num_motifs_in_group", "num_cpgs_in_group"),
        depth=column("called_sites"),
        methylated=column("called_sites_methylated"),
        bed=True,
        merged=True,
        only_context="CG",
    )


def _allc(table: Delimited, width: int) -> Layout | None:
    """Return the layout of methylpy and ALLCools. The seventh column is not needed, and two more may describe SNPs."""
    sequences = [cell.upper() for cell in table.shown(3)]
    if width not in (6, 7, 9) or not set(table.shown(2)) <= _STRANDS or not all(map(_BASES.fullmatch, sequences)):
        return None
    # For NOMe-seq, a base before the cytosine comes first. Two bases follow it at least.
    places = range(min(map(len, sequences)) - 2)
    before = next((i for i in places if all(bases[i] == "C" for bases in sequences)), None)
    if before is None:
        return None
    return Layout(name="allc", strand=2, context=3, methylated=4, depth=5, bases_before=before)


def _cgmap(table: Delimited, width: int) -> Layout | None:
    """Return the layout of BS-Seeker2, CGmapTools and BSBolt, which give the reference's base for the strand."""
    if width != 8 or not set(table.shown(1)) <= {"C", "G"} or not table.is_text(3):
        return None
    return Layout(name="CGmap", strand=1, start=2, context=3, methylated=6, depth=7)


def _biscuit(table: Delimited, width: int) -> Layout | None:
    """Return the layout of vcf2bed, with or without -e and -c, or of mergecg, with or without -c."""
    merged = table.shown(width - 1)[0].startswith("C:")
    placed = width > 7 and set(table.shown(3)) <= {"C", "G"} and table.is_text(4)
    first = 7 if placed else 3
    n_values = width - first - merged
    if not (merged or placed or width == 5) or n_values not in (2, 3) or table.shown(1) == table.shown(2):
        return None
    return Layout(
        name="BISCUIT's BED",
        end=2,
        strand=3 if placed else None,
        context=4 if placed else None,
        share=first,
        full=1 if n_values == 2 else 100,
        depth=first + 1 if n_values == 2 else None,
        methylated=first + 1 if n_values == 3 else None,
        unmethylated=(first + 2,) * (n_values == 3),
        bed=True,
        merged=merged,
    )


def _pacbio(table: Delimited, width: int) -> Layout | None:
    """Return the layout of pb-CpG-tools. It has 9 columns in its model mode, and 10 in its count mode."""
    if width not in (9, 10) or set(table.shown(4)) not in _HAPLOTYPES:
        return None
    return Layout(name="pb-CpG-tools' BED", methylated=6, unmethylated=(7,), bed=True, merged=True, only_context="CG")


def _is_modbam2bed(table: Delimited, width: int) -> bool:
    """Say whether bedMethyl is modbam2bed's, whose score is not the depth, as ENCODE's is up to 1,000."""
    if not set(table.shown(3)) <= CODES.keys() or set(table.shown(8)) != {"0,0,0"}:
        return False
    if width in (14, 15, 16):
        return not table.is_text(11)
    score = pd.to_numeric(pd.Series(table.shown(4)), errors="coerce")
    depth = pd.to_numeric(pd.Series(table.shown(9)), errors="coerce")
    return bool(((score - depth.clip(upper=1000)).abs() > 0).any())


def _modbam2bed(table: Delimited, width: int) -> Layout:
    """Return the layout of modbam2bed, whose tenth column also counts filtered reads, mismatches and deletions."""
    layout = Layout(name="modbam2bed's bedMethyl", modification=3, strand=5, bed=True)
    # --aggregate writes a CpG as one row of two bases, unless only one strand has reads.
    spans = zip(table.shown(1), table.shown(2), strict=False)
    if any(start.isdigit() and end == str(int(start) + 2) for start, end in spans):
        layout = replace(layout, merged=True, only_context="CG")
    if width < 14:
        return replace(layout, depth=9, called=4, share=10)
    # --extended adds the canonical, modified and filtered reads; later versions those without a call, and those with
    # another modification.
    return replace(layout, methylated=12, unmethylated=(11, 15) if width == 16 else (11,))


def _bedmethyl(table: Delimited, width: int) -> Layout | None:
    """Return the layout of one of the formats that begin with the eleven columns of ENCODE's bedMethyl."""
    if width < 11 or not set(table.shown(5)) <= _STRANDS:
        return None
    if width == 18:
        # The tenth column is the depth too, except that --bedrmod adds the failed calls to it.
        return Layout(name="bedMethyl", modification=3, strand=5, methylated=11, unmethylated=(12, 13), bed=True)
    if _is_modbam2bed(table, width):
        return _modbam2bed(table, width)
    # modkit may add a motif to the code, as in m,CG,0.
    names = {name.partition(",")[0] for name in table.shown(3)}
    if width < 18 and names & {*CODES, *CODES.values()}:
        return Layout(name="bedMethyl", modification=3, strand=5, depth=9, share=10, bed=True)
    if width == 11 or (width == 14 and table.is_text(11)):
        return Layout(name="ENCODE's bedMethyl", strand=5, depth=9, share=10, bed=True)
    return None


def _by_shape(table: Delimited, width: int) -> Layout | None:
    def has_strands(column: int) -> bool:
        return set(table.shown(column)) <= _STRANDS

    if width == 6:
        track = _METHYLDACKEL.match(" ".join(table.above))
        return Layout(
            name="MethylDackel's bedGraph" if track else "Bismark's coverage file",
            end=2,
            share=3,
            methylated=4,
            unmethylated=(5,),
            bed=bool(track),
            merged=bool(track and track[2]),
            only_context=track[1].replace("p", "") if track else None,
        )
    if width == 7 and has_strands(2):
        return Layout(name="a cytosine report", strand=2, methylated=3, unmethylated=(4,), context=5)
    if width == 7 and has_strands(3):
        return Layout(name="methylKit's table", strand=3, depth=4, methylated=5)
    return None


def open_counts(path: Path) -> tuple[Delimited, Layout]:
    """Open a file, and tell its format from its first rows."""
    table = Delimited(path, named=False)
    if len(table.header) == 10 and all(cell.count(" ") == 8 for cell in table.shown(9)):
        # Before version 0.3, modkit put spaces between its last nine columns.
        table = Delimited(path, named=False, spaces=True)
    width = max((j + 1 for j in range(len(table.header)) if table.shown(j)), default=0)
    recognisers = (_by_names, _nanopolish, _allc, _cgmap, _pacbio, _biscuit, _bedmethyl, _by_shape)
    for recognise in recognisers if width > 3 else ():
        if (layout := recognise(table, width)) is None:
            continue
        # methylKit writes * where it does not know the strand. In bedMethyl, no strand means a whole CpG.
        if layout.strand is not None and not layout.bed and set(table.shown(layout.strand)) <= _NO_STRAND:
            layout = replace(layout, strand=None)
        return table, layout
    if all(map(table.is_text, range(width))):
        raise ValueError(f"{path} has no rows of numbers.")
    if width == 4:
        raise ValueError(
            f"{path} has 4 columns and does not name them. If it is a table for DSS, give it the header chr, pos, N, "
            "X. A bedGraph of percentages lacks the depth: read Bismark's .cov file, or MethylDackel's default output."
        )
    raise ValueError(
        f"{path} has {width} columns, which are not the counts of one sample as Bismark (6 or 7 columns), MethylDackel "
        "(6), modkit (18), modbam2bed (11 to 16), pb-CpG-tools (9 or 10), ENCODE (11 or 14), ALLCools (7 or 9), "
        "CGmapTools (8), nanopolish, BISCUIT, methylKit or DSS write them. For two matrices, use read_counts."
    )
