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


def required_build(genome: object) -> str:
    """Return a build by its UCSC name; one that is not known keeps its own."""
    if not genome:
        raise ValueError("Say which build the probes' positions are in, such as genome='hg19' or genome='hg38'.")
    name = str(genome).strip()
    return _SYNONYMS.get(re.sub(r"\.p\d+$", "", name.lower()), name)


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
