"""The ways in which two tables spell the id of one sample."""

import re
from collections.abc import Callable, Sequence

import pandas as pd

from dmrkit._kernels.jit import Bools

type KnownIds = Sequence[pd.Index]
"""The ids of a sample table's rows, by each column that may hold them."""


# The 27K's positions are letters.
PLACE = r"(?i)(?<!\d)(\d{9,}_(?:R\d\dC\d\d|[A-L](?![A-Z\d])))"
ACCESSION = r"(?i)(?<![A-Z])(GSM\d+)"


def as_in_r(ids: pd.Index) -> pd.Index:
    """Return ids as R's make.names leaves them."""
    return ids.map(
        lambda name: re.sub(r"[^\w.]", ".", re.sub(r"^(?=[\d_]|[^\w.]|\.\d)", "X", name)), na_action="ignore"
    ).astype("str")


def composed(ids: pd.Index) -> pd.Index:
    """Return ids in one Unicode form; macOS writes an accent apart from its letter."""
    return ids.astype("str").str.normalize("NFC")


def _by_chip(ids: pd.Index) -> pd.Index:
    """Return the chip and position within ids such as GSM1_200144450018_R04C01_Grn.idat."""
    bare = ids.str.replace(r"(_Grn|_Red)?(\.idat(\.gz)?)?$", "", regex=True)
    return as_in_r(bare.str.replace(r"^(?:.*\D)?(\d+_R\d\dC\d\d|\d{9,}_[A-L]$).*", r"\1", regex=True))


def _by_accession(ids: pd.Index) -> pd.Index:
    return ids.str.replace(r"^(GSM\d+)[_. -].*", r"\1", regex=True)


def best_spelling(ids: pd.Index, known: pd.Index) -> Callable[[pd.Index], pd.Index]:
    """Return the first spelling in which most of ``ids`` are known. The last two are for names of IDAT files."""
    return max((as_in_r, _by_chip, _by_accession), key=lambda spell: spell(ids).isin(spell(known)).sum())


def found_in(ids: pd.Index, known: pd.Index) -> Bools:
    """Say which of ``ids`` are known, in the best spelling."""
    spell = best_spelling(ids, known)
    return spell(ids).isin(spell(known))


def are_samples(ids: Sequence[str] | pd.Index, known: KnownIds | None) -> bool:
    """Say whether most of ``ids`` are those of a sample table, if there is one."""
    return any(found_in(composed(pd.Index(ids)), own).sum() > len(ids) / 2 for own in known or ())
