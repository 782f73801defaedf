"""Where probes are: their order along the genome, and the regions that users name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from natsort import natsorted

from dmrkit._genome.builds import check_same_build, is_of_ucsc, without_accession
from dmrkit._genome.ranges import PyRanges
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.ids import levels_of
from dmrkit._utils.text import label, listing

type RegionLike = str | Sequence[str] | PyRanges | pd.DataFrame

COLUMNS = ["Chromosome", "Start", "End"]
CHROMOSOME_SPACING = 2**40
"""Longer than any chromosome, so that no gap limit reaches from one to the next."""
OPEN_END = CHROMOSOME_SPACING // 2 - 1
"""The end of a region that names only a chromosome."""

_NUMBERED = {"hg": {"23": "X", "24": "Y", "25": "X", "26": "M"}, "mm": {"20": "X", "21": "Y"}}
_SITE = re.compile(r".+:[1-9]\d{0,11}")
_REGION = re.compile(
    r"(?P<chromosome>[^:\s]+)(?::\s*(?P<first>\d[\d,_]*)(?:\s*[-\N{EN DASH}]\s*(?P<last>\d[\d,_]*))?)?"
)


def canonical(chromosome: object) -> str:
    """Return one name for ``17``, ``17.0``, ``chr17`` and ``NC_000017.11``, and one for ``MT`` and ``chrM``.

    It is for comparing, not for showing: ``scaffold_50`` becomes ``SCAFFOLD_50``.
    """
    name = without_accession(str(chromosome).strip()).upper().removeprefix("CHR").removesuffix(".0")
    return "M" if name == "MT" else name


def in_genome_order(chromosomes: Iterable[str]) -> list[str]:
    """Sort :func:`canonical` names: the numbered chromosomes, X and Y, and then the rest."""
    return natsorted(chromosomes, key=lambda name: (not name.isdigit(), name not in ("X", "Y"), name))


def lettered(chromosomes: pd.Series, build: str | None) -> pd.Series:
    """Return chromosomes with letters where PLINK numbers them, as 23 for the human X."""
    letters = _NUMBERED.get(re.sub(r"\d+$", "", build or ""), {})
    spellings = levels_of(chromosomes)
    if not any(canonical(name) in letters for name in spellings):
        return chromosomes
    names = {
        name: re.sub(r"\d+(\.0)?", letters[canonical(name)], str(name)) if canonical(name) in letters else label(name)
        for name in spellings
    }
    given = pd.Categorical(chromosomes.array)
    renamed = pd.Categorical([*map(names.get, given.categories), None])
    return pd.Series(pd.Categorical.from_codes(renamed.codes[given.codes], dtype=renamed.dtype), chromosomes.index)


def base_ids(ids: pd.Index) -> pd.Index:
    """Return probe ids without the suffix that tells EPIC v2's replicates apart: ``cg00381604_BC11``."""
    return ids.astype("str").str.replace(r"_[TB][CO][12]\d+$", "", regex=True)


def with_places_of_ids(var: pd.DataFrame) -> pd.DataFrame:
    """Return ``var`` with the coordinates that it lacks taken from ids such as ``chr1:910856``.

    ``anndata.concat`` drops the coordinates of sites when it joins batches that do not have the same ones. The ids are
    believed if all have that form, and if they agree with any coordinates that are left.
    """
    if var.index.empty or not _SITE.fullmatch(str(var.index[0])):
        return var
    places = var.reindex(columns=COLUMNS)
    lacking = places.isna().any(axis=1).to_numpy()
    if not lacking.any():
        return var
    ids = var.index.astype("str")
    if not ids.str.fullmatch(_SITE.pattern).all():
        return var
    chromosome = pd.Categorical(ids.str.replace(r":\d+$", "", regex=True))
    end = ids.str.replace(r"^.*:", "", regex=True).astype(np.int64).to_numpy()
    if (places["End"].to_numpy(float, na_value=np.nan) != end)[~lacking].any():
        return var
    return var.assign(Chromosome=chromosome, Start=end - 1, End=end)


def _positions(table: pd.DataFrame, what: str) -> tuple[Ints, Ints]:
    """Return the starts and ends of a table that has no missing ones."""
    start, end = (
        column.to_numpy()
        if column.dtype == np.int64
        else pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        for column in (table["Start"], table["End"])
    )
    valid = (start >= 0) & (start < end) & (end < CHROMOSOME_SPACING // 2)
    for ends in (start, end):
        valid &= ends.dtype == np.int64 or ends == np.floor(ends)
    if not valid.all():
        raise ValueError(
            f"Start and End of {what} must be whole numbers with 0 <= Start < End (a CpG at 1-based position p is "
            f"[p - 1, p)). They are not for {listing(table.index[~valid])}."
        )
    return start.astype(np.int64, copy=False), end.astype(np.int64, copy=False)


@dataclass(frozen=True)
class Genome:
    """The probes that have coordinates, in genome order; those at one position are ordered by id."""

    columns: Ints
    """Their positions in ``var``."""
    chromosome: pd.Categorical
    start: Ints
    end: Ints
    replicate: Bools
    """Whether a probe measures the same CpG as the one before it, under the same id but for its suffix."""
    build: str | None

    @classmethod
    def of(cls, var: pd.DataFrame, build: str | None = None) -> Self:
        """Order the probes of a table with the pyranges columns."""
        var = with_places_of_ids(var)
        if absent := [name for name in COLUMNS if name not in var]:
            raise ValueError(
                f"var needs the columns Chromosome, Start and End (0-based, half-open), but lacks {listing(absent)}. "
                "Add them with dmrkit.pp.add_coordinates. dmrkit.get.probes lists the tests of probes without them."
            )
        columns = np.flatnonzero(np.all([var[name].notna().to_numpy() for name in COLUMNS], axis=0))
        if not len(columns):
            raise ValueError("No probe has coordinates in var.")
        located = var[COLUMNS] if len(columns) == len(var) else var[COLUMNS].iloc[columns]
        start, end = _positions(located, "probes")
        spelled = pd.Categorical(located["Chromosome"].array)
        codes, spellings = spelled.codes, levels_of(located["Chromosome"])
        names = {canonical(spelling): str(spelling).removesuffix(".0") for spelling in sorted(spellings, key=str)}
        ordered = in_genome_order(names)
        numbers = pd.Index(ordered).get_indexer(list(map(canonical, spelled.categories)))
        codes = numbers.astype(codes.dtype)[codes]
        chromosome = pd.Categorical.from_codes(codes, pd.Index([names[name] for name in ordered]))
        if ((codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & (start[1:] > start[:-1]))).all():
            # Sequencing comes in order, and needs none of the memory that sorting takes.
            return cls(columns, chromosome, start, end, np.zeros(len(columns), bool), build)

        offsets = codes.astype(np.int64) * CHROMOSOME_SPACING + start
        order = np.argsort(offsets, kind="stable")
        same = np.diff(offsets[order]) == 0
        tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
        order[tied] = order[tied][np.lexsort((located.index[order[tied]].to_numpy(str), offsets[order[tied]]))]
        replicate, bases = np.zeros(len(order), bool), base_ids(located.index[order[tied]])
        replicate[tied[1:]] = (bases[1:] == bases[:-1]) & same[tied[:-1]]
        return cls(columns[order], chromosome[order], start[order], end[order], replicate, build)

    @property
    def offsets(self) -> Ints:
        """Positions along one line, with chromosomes far apart."""
        offsets = np.multiply(self.chromosome.codes, CHROMOSOME_SPACING, dtype=np.int64)
        offsets += self.start
        return offsets

    @property
    def end_offsets(self) -> Ints:
        """Where the probes end along that line."""
        return self.offsets + self.end - self.start

    def spans(self, members: Ints, bounds: Ints) -> pd.DataFrame:
        """Return the extent and size of each run of ``members``, which index these probes."""
        first = members[bounds[:-1]]
        end = np.maximum.reduceat(self.end[members], bounds[:-1])
        located = {"Chromosome": self.chromosome[first], "Start": self.start[first], "End": end}
        return pd.DataFrame(located | {"n_cpgs": self.count_cpgs(members, bounds)})

    def count_cpgs(self, members: Ints, bounds: Ints) -> Ints:
        """Return the size of each run of ``members``, in which replicate probes count once."""
        cpg = np.cumsum(~self.replicate)[members]
        new = np.diff(cpg, prepend=0) != 0
        new[bounds[:-1]] = True
        return np.add.reduceat(new, bounds[:-1], dtype=np.int64)

    def locate(self, regions: pd.DataFrame) -> tuple[Ints, Ints]:
        """Return the (region, probe) pairs that overlap, sorted; probes are counted in genome order."""
        names, on = self.chromosome.rename_categories(canonical), regions["Chromosome"].map(canonical)
        near = np.flatnonzero(
            names.isin(on) & (self.start < regions["End"].max()) & (self.end > regions["Start"].min())
        )
        probes = PyRanges({"Chromosome": names[near], "Start": self.start[near], "End": self.end[near], "probe": near})
        wanted = PyRanges(regions[COLUMNS].assign(Chromosome=on, region=np.arange(len(regions))))
        pairs = pd.DataFrame(wanted.join_overlaps(probes)).sort_values(["region", "probe"])
        return pairs["region"].to_numpy(np.int64), pairs["probe"].to_numpy(np.int64)

    def describe(self) -> str:
        """Say what a region has to match, for an error message."""
        return (
            f"The probes are on genome build {self.build or '(not recorded)'}, on the chromosomes "
            f"{listing(self.chromosome.categories, limit=30)}. Check that the region is in the same build."
        )


def region_text(chromosome: object, start: int, end: int) -> str:
    """Write an interval as a genome browser does."""
    if end == OPEN_END:
        return str(chromosome)
    return f"{chromosome}:{end:,}" if end - start == 1 else f"{chromosome}:{start + 1:,}-{end:,}"


def _parse(text: str) -> tuple[str, int, int]:
    if not isinstance(text, str) or not (match := _REGION.fullmatch(text.strip())):
        raise ValueError(
            f"Cannot read the region {text!r}. Write it as 'chr17:37,700,000-38,000,000', or pass a PyRanges."
        )
    if match["first"] is None:
        return match["chromosome"], 0, OPEN_END
    first, last = (int(re.sub("[,_]", "", number)) for number in (match["first"], match["last"] or match["first"]))
    if last < max(first, 1):
        raise ValueError(f"The region {text!r} ends before it starts.")
    return match["chromosome"], max(first - 1, 0), last


def as_regions(region: RegionLike, build: str | None = None) -> pd.DataFrame:
    """Return regions as a plain table with the pyranges columns and ``name``. Text is 1-based and inclusive.

    A table that records its genome in ``attrs`` must be on the probes' ``build``.
    """
    if isinstance(region, pd.DataFrame):
        check_same_build(build, region.attrs.get("genome"), "The table of regions")
        table, build = pd.DataFrame(region), build or region.attrs.get("genome")
        if absent := [name for name in COLUMNS if name not in table]:
            raise ValueError(
                f"A table of regions needs the columns Chromosome, Start and End, but lacks {listing(absent)}."
            )
    else:
        texts = [region] if isinstance(region, str) else list(region)
        table = pd.DataFrame([_parse(text) for text in texts], columns=COLUMNS)
    start, end = _positions(table, "regions")
    chromosome = [str(name) for name in lettered(table["Chromosome"], build)]
    given = next((table[column] for column in ("Name", "name") if column in table), [None] * len(table))
    names = [
        text if pd.isna(name) else str(name)
        for name, text in zip(given, map(region_text, chromosome, start, end), strict=True)
    ]
    regions = pd.DataFrame({"Chromosome": chromosome, "Start": start, "End": end, "name": names})
    return regions.astype({"Chromosome": "str", "name": "str"})


def for_browsers(chromosome: str, build: str | None) -> str:
    """Name a chromosome as UCSC does, on one of its builds. Scaffolds and other genomes keep their names."""
    if build and not is_of_ucsc(build):
        return chromosome
    # Without a build, a prefix that is there is taken to be the genome's own.
    prefix = "(chr)?" if build else ""
    if re.fullmatch(rf"(?i){prefix}(\d+(\.0)?|[XYWZM]|MT)", chromosome):
        return f"chr{canonical(chromosome)}"
    return chromosome
