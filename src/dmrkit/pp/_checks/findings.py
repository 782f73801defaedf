"""What a check returns."""

from typing import Literal, NamedTuple

import pandas as pd

KEY = "sample_checks"


class Finding(NamedTuple):
    """Something wrong with a sample. It has ``failed`` if its values are of no use, and is else ``flagged``."""

    sample: str
    outcome: Literal["failed", "flagged"]
    check: str
    detail: str


class Checked(NamedTuple):
    """The numbers behind a check by sample, what it found, and which of its parts the data do not allow."""

    metrics: pd.DataFrame
    findings: list[Finding]
    skipped: list[str]
