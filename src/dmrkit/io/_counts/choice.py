"""Which rows of a file to read, where it names their contexts or modifications."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dmrkit._utils.checks import check_choice
from dmrkit._utils.text import listing
from dmrkit.io._counts.layouts import CODES, Layout

type Context = Literal["CG", "CHG", "CHH", "CH", "all"]

_CONTEXTS = {"CG": {"CG"}, "CHG": {"CHG"}, "CHH": {"CHH"}, "CH": {"CH", "CHG", "CHH"}}
# The codes of the SAM specification for modified cytosines.
_CYTOSINE = ("m", "h", "f", "c", "C", "21839")


class Label(NamedTuple):
    """What a file says of a row."""

    code: str
    context: str | None

    @property
    def may_pair(self) -> bool:
        """Whether this may be one cytosine of a CpG."""
        return self.code in _CYTOSINE and self.context in (None, "CG")


def _context_of(bases: str) -> str | None:
    """Return the context of the cytosine with which some bases begin, if they show it."""
    patterns = {"CG": "CG", "CHG": "C[ACTHMWY]G", "CHH": "C[ACTHMWY]{2}", "CH": "C[ACTHMWY]"}
    return next((name for name, pattern in patterns.items() if re.match(pattern, bases)), None)


def read_label(text: str | None, layout: Layout) -> Label:
    """Read a context such as CHH, allc's bases such as CAG, or bedMethyl's name such as m,CG,0."""
    if text is not None and layout.bases_before is not None:
        before, ahead = text[: layout.bases_before].upper(), text[layout.bases_before :].upper()
        # In NOMe-seq, a cytosine after a G shows open chromatin.
        return Label("m", "GC" if before.endswith("G") else _context_of(ahead) or "CN")
    if text is None or layout.modification is None:
        # For NOMe-seq, BISCUIT puts the base before the cytosine first.
        return Label("m", text and text.removeprefix("H"))
    if (named := re.fullmatch(r"([^,]+),(\w+),(\d+)", text)) is None:
        return Label(CODES.get(text, text), layout.only_context)
    context = _context_of(named[2][int(named[3]) :]) or named[2]
    return Label(CODES.get(named[1], named[1]), context)


@dataclass(frozen=True)
class Choice:
    """The modification and the context that were asked for."""

    modification: str | None
    context: Context | None

    def __post_init__(self) -> None:
        if self.context is not None:
            check_choice("context", self.context, [*_CONTEXTS, "all"])

    @property
    def _codes(self) -> list[str]:
        """The codes that will do, the best last."""
        return [CODES.get(self.modification, self.modification)] if self.modification else ["C", "m"]

    def rank(self, label: Label, *, any_motif: bool = False) -> int:
        """Return 0 for rows that are not wanted. Of the others, a file gives those of the highest rank that it has.

        With ``any_motif``, a file without CpGs gives its other rows, as modkit lists only the motifs it was asked for.
        """
        if label.code not in self._codes:
            return 0
        rank = 2 * self._codes.index(label.code) + 1
        if self.context == "all":
            return rank
        if (label.context or "CG") in _CONTEXTS[self.context or "CG"]:
            return rank + 1
        return rank if any_motif and self.context is None else 0

    def refusal(self, labels: set[Label], source: str) -> ValueError:
        """Say why no row of a file is wanted."""
        if not (contexts := {label.context for label in labels if label.code in self._codes}):
            return ValueError(
                f"{source} has no rows for the modification {self._codes[-1]!r}. Pass modification=, one of "
                f"{listing(sorted({label.code for label in labels}))}."
            )
        if None in contexts:
            return ValueError(
                f"{source} does not name its cytosines' contexts, so {self.context} cannot be picked from it. If it "
                "holds no others, pass context='all'."
            )
        return ValueError(
            f"{source} has no cytosines in the context {self.context or 'CG'}, only "
            f"{listing(sorted(map(str, contexts)))}. Pick those with context=."
        )
