"""Covariates that are fractions of a whole, such as cell types. With an intercept, one of them is redundant."""

import numpy as np
import pandas as pd
from scipy import linalg

# Fractions that were saved with three decimals still sum to 1 within this.
_ROUNDED_SUM = 0.005
_ROUNDED_ZERO = 1e-7


def _are_fractions(parts: pd.DataFrame) -> bool:
    """Say whether columns sum to 1 or to 100, and are not just the indicators of a factor."""
    sums = parts.sum(axis=1)
    if not any(np.allclose(sums, total, rtol=_ROUNDED_SUM) for total in (1, 100)):
        return False
    n_present = parts.any().sum()
    are_indicators = parts.isin([0, 1]).all(axis=None)
    return bool(n_present > 1 and not are_indicators)


def _fractions_among(table: pd.DataFrame) -> list[str]:
    """Return the columns that are fractions of a whole, if there are any."""
    parts = table.select_dtypes("number").astype(float)
    parts = parts.loc[:, ((parts >= 0) & (parts <= 100)).all()]
    if not parts.empty and not _are_fractions(parts):
        # Regress a constant on the columns: fractions all get the same coefficient, and other covariates none.
        coefficients = np.linalg.lstsq(parts.to_numpy(), np.ones(len(parts)))[0]
        always_zero = ~parts.any()
        parts = parts.loc[:, (coefficients > coefficients.max() / 2) | always_zero]
    return list(parts) if _are_fractions(parts) else []


def exact_fractions(table: pd.DataFrame) -> pd.DataFrame:
    """Return any fractions in which a solver has left traces of zeros, without them. They would pass for variation."""
    numbers = table.select_dtypes("floating")
    traces = (numbers.abs() < _ROUNDED_ZERO) & (numbers != 0)
    if not traces.any(axis=None):
        return table[[]]
    cleaned = table.assign(**numbers.mask(traces, 0.0))
    # Only fractions are cleaned, since a measurement may well be this small.
    return cleaned[_fractions_among(cleaned.dropna())]


def implied_fractions(table: pd.DataFrame) -> list[str]:
    """If columns are fractions of a whole, return the largest, and any that are too rare to add to the others."""
    if table.shape[1] < 2:
        return []
    fractions = _fractions_among(table)
    if not fractions:
        return []
    parts = table[fractions].astype(float)
    largest = parts.mean().idxmax()
    others = parts.drop(columns=largest)

    # QR with pivoting puts last the columns that the others span.
    r, order = linalg.qr(others - others.mean(), mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(r)) > 1e-9)
    return [largest, *others.columns[order[rank:]]]
