"""Which columns of the sample table follow the principal components, whether they are in the model or not."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from dmrkit._design.variables import blank_as_missing
from dmrkit._kernels.jit import Floats
from dmrkit._utils.text import label

_MOST_PANELS, _MOST_OTHERS = 3, 8
# These are computed from the values, and so follow the components by construction.
_OF_VALUES = ("mean", "frac_missing", "frac_failed", "n_trimmed", "qc_outcome")
# A variable drives a component if it explains this share of it, and passes an F-test after Bonferroni's correction.
_NOTABLE_SHARE, _ALPHA = 0.25, 0.05


def _coded(column: pd.Series) -> pd.Series:
    """Return a measurement as floats, and anything else as categories."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > 2:
        return column.astype(float).replace([np.inf, -np.inf], np.nan)
    return column.astype("category").cat.remove_unused_categories().cat.rename_categories(label)


def _can_explain(column: pd.Series) -> bool:
    """Say whether a column varies, is known for most samples, and is no id, which would explain everything."""
    n_terms = column.nunique() if column.dtype == "category" else 2
    return bool(column.nunique() > 1 and column.notna().mean() > 0.5 and 2 * n_terms <= column.count())


def _terms(table: pd.DataFrame) -> Floats:
    """Return the centred columns of a linear model."""
    terms = pd.get_dummies(table, dtype=float).fillna(0).to_numpy(float)
    return terms - terms.mean(axis=0)


def _regress(column: pd.Series, scores: Floats) -> tuple[Floats, Floats]:
    """Return the adjusted R² of each component on a variable, and the p-value of its F-test."""
    known = column.notna().to_numpy()
    terms = _terms(column[known].to_frame())
    centred = scores[known] - scores[known].mean(axis=0)
    coefficients, _, n_terms, _ = np.linalg.lstsq(terms, centred, rcond=1e-10)
    r2 = (((terms @ coefficients) ** 2).sum(axis=0) / (centred**2).sum(axis=0).clip(1e-300)).clip(0, 1)
    df = max(len(terms) - n_terms - 1, 1)
    adjusted = 1 - (1 - r2) * (len(terms) - 1) / df
    # By chance, R² has this beta distribution.
    return adjusted.clip(0), stats.beta.sf(r2, n_terms / 2, df / 2)


class Variables(NamedTuple):
    """The model's variables, and after them the other columns that explain most."""

    table: pd.DataFrame
    explained: pd.DataFrame
    """Variables x components."""
    drivers: dict[str, int]
    """The variables outside the model that drive what it leaves of a component, and the first such component."""

    @classmethod
    def of(cls, modelled: pd.DataFrame, obs: pd.DataFrame, subject: str | None, scores: Floats, shares: Floats) -> Self:
        """Relate the columns to samples x components, which have these ``shares`` of the variance."""
        inside = {name: _coded(column) for name, column in modelled.items()}
        unused = obs.drop(columns=[*inside, *_OF_VALUES], errors="ignore")
        outside = {name: _coded(blank_as_missing(column)) for name, column in unused.items()}
        outside = {name: column for name, column in outside.items() if _can_explain(column)}
        columns = inside | outside
        explained = pd.DataFrame({name: _regress(column, scores)[0] for name, column in columns.items()}).T

        others = (explained.loc[list(outside)] @ shares).nlargest(_MOST_OTHERS).index
        # Another name for the tested groups, or a batch that surrogate variables have caught, is no news.
        model = _terms(pd.DataFrame(inside | ({subject: obs[subject].astype("category")} if subject else {})))
        residuals = scores - model @ np.linalg.lstsq(model, scores, rcond=1e-10)[0]
        left = residuals.var(axis=0) / scores.var(axis=0).clip(1e-300)
        drivers = {}
        for name in others:
            r2, p = _regress(outside[name], residuals)
            if (drives := (r2 * left >= _NOTABLE_SHARE) & (p * len(outside) * len(shares) < _ALPHA)).any():
                drivers[name] = int(drives.argmax())
        shown = [*inside, *others]
        return cls(pd.DataFrame(columns)[shown], explained.loc[shown], drivers)

    def main(self) -> list[str]:
        """Return the tested variable, and those that explain most of the first two components."""
        tested, *rest = self.table
        return [tested, *self.explained.loc[rest].iloc[:, :2].max(axis=1).nlargest(_MOST_PANELS - 1).index]

    def notes(self) -> list[str]:
        """Return a sentence on each of the drivers."""
        return [
            f"{name} explains {self.explained.loc[name, component]:.0%} of PC{component + 1}, and is not in the model."
            for name, component in self.drivers.items()
        ]
