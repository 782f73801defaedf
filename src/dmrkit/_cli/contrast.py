"""The text of ``--contrast`` as weights."""

import re

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# A level may have a comma or an equals sign, as "II, early" and ">=50" do, so it is the weight that ends an entry.
_ENTRY = re.compile(rf"(?P<level>.+?)=\s*(?P<weight>[+-]?{_NUMBER})\s*(?:/\s*(?P<divisor>{_NUMBER})\s*)?(?:,\s*|$)")
_DECIMAL_COMMA = re.compile(r"=\s*[+-]?\d+,\d+\s*(,|$)")
_EXAMPLE = "as in b=0.5,c=0.5,a=-1 or b=1/3,c=1/3,d=1/3,a=-1"


def parse_contrast(text: str) -> dict[str, float]:
    """Return each level's weight."""
    if _DECIMAL_COMMA.search(text):
        raise ValueError(f"--contrast takes numbers with a decimal point, {_EXAMPLE}, not {text!r}.")
    weights: dict[str, float] = {}
    start = 0
    while start < len(text) or not weights:
        entry = _ENTRY.match(text, start)
        # After something that is no weight, the level would run on into the next entry.
        if entry is None or re.search("=.*,", entry["level"]) or not float(entry["divisor"] or 1):
            raise ValueError(f"--contrast takes levels with their weights, {_EXAMPLE}. Cannot read {text[start:]!r}.")
        level = entry["level"].strip()
        if level in weights:
            raise ValueError(f"--contrast has the level {level!r} twice.")
        weights[level] = float(entry["weight"]) / float(entry["divisor"] or 1)
        start = entry.end()
    return weights
