"""Genome builds, which are recorded and compared but never guessed."""

import re
from pathlib import Path

_SYNONYMS = {
    **dict.fromkeys(("hg18", "ncbi36", "36", "36.1"), "hg18"),
    **dict.fromkeys(("hg19", "grch37", "b37", "37"), "hg19"),
    **dict.fromkeys(("hg38", "grch38", "38"), "hg38"),
    **dict.fromkeys(("mm10", "grcm38"), "mm10"),
    **dict.fromkeys(("mm39", "grcm39"), "mm39"),
}
_HUMAN = [*range(1, 23), "X", "Y"]
_MOUSE = [*range(1, 20), "X", "Y"]
# RefSeq names chromosomes by accessions, which keep their number from one build to the next.
_ACCESSIONS = {
    **dict(enumerate(_HUMAN, 1)),
    **dict(enumerate(_HUMAN, 60925)),  # T2T-CHM13
    12920: "M",
    **dict(enumerate(_MOUSE, 67)),
    5089: "M",
    **dict(zip((3070, 3071, 3074, 3075, 3076), range(1, 6), strict=True)),  # Arabidopsis
}
# As hg38, mm10, rn7, dm6, ce11 and danRer11 are formed.
_UCSC_BUILD = re.compile(r"([a-z]{2}|[a-z]{3}[A-Z][a-z]{2})\d+")


def without_accession(chromosome: str) -> str:
    """Return ``chr1`` for ``NC_000001.11``, and any name that is no known accession as it is."""
    found = re.fullmatch(r"NC_(\d{6})(\.\d+)?", chromosome)
    return f"chr{_ACCESSIONS[int(found[1])]}" if found and int(found[1]) in _ACCESSIONS else chromosome


def is_of_ucsc(build: str) -> bool:
    """Say whether a build goes by a name of UCSC's, whose chromosomes are named as ``chr1``."""
    return _UCSC_BUILD.fullmatch(required_build(build)) is not None


def required_build(genome: object) -> str:
    """Return a build by its UCSC name; one that is not known keeps its own."""
    if not genome:
        raise ValueError("Say which build the probes' positions are in, such as genome='hg19' or genome='hg38'.")
    name = str(genome).strip()
    return _SYNONYMS.get(re.sub(r"\.p\d+$", "", name.lower()), name)


def is_mouse(build: str | None) -> bool:
    """Say whether a build is one of the mouse's."""
    return re.fullmatch(r"mm\d+", build or "") is not None


def builds_in(text: str) -> list[str]:
    """Return the builds that a file's or a package's name mentions."""
    return [_SYNONYMS[word] for word in re.findall(r"[a-z]+\d+", text.lower()) if word in _SYNONYMS]


def check_same_build(genome: object, other: object, what: str) -> None:
    """Raise if both builds are known and differ."""
    if genome and other and required_build(genome) != required_build(other):
        raise ValueError(
            f"{what} is on the genome build {required_build(other)}, not on {required_build(genome)}. Positions cannot "
            "be compared across builds."
        )


def check_build_in_name(build: str | None, file: str) -> None:
    """Refuse a file whose name gives other builds only."""
    if (named := builds_in(Path(file).name)) and build not in named:
        check_same_build(build, named[0], f"{file}, to judge by its name,")
