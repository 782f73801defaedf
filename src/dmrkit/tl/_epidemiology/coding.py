"""Which level of an outcome is the case. The order of categories never says: saving a study sorts them."""

from collections.abc import Iterable

from dmrkit._utils.text import label

_CASE_WORDS = frozenset({"1", "1.0", "true", "t", "yes", "y", "case", "cases"})
_CONTROL_WORDS = frozenset({"0", "0.0", "false", "f", "no", "n", "control", "controls"})
# Letters mean something only as a pair: T and N are tumour and normal, and F and Y could be anything.
_LETTER_PAIRS = ({"t", "f"}, {"y", "n"})


def coded_events(levels: Iterable[object]) -> dict[str, bool] | None:
    """Say of each level, by its label, whether it is the case or the event. Return None unless their coding tells."""
    words = {label(level): label(level).strip().casefold() for level in levels}
    used = set(words.values())
    letters = {word for word in used if len(word) == 1 and word.isalpha()}
    all_known = used <= _CASE_WORDS | _CONTROL_WORDS
    letters_are_paired = any(letters <= pair for pair in _LETTER_PAIRS)
    if not (all_known and letters_are_paired):
        return None
    return {level: word in _CASE_WORDS for level, word in words.items()}


def coded_case(levels: Iterable[object]) -> str | None:
    """Return the label of the case, if there are two levels and their coding tells them apart."""
    events = coded_events(levels) or {}
    cases = [level for level, is_case in events.items() if is_case]
    return cases[0] if len(events) == 2 and len(cases) == 1 else None
