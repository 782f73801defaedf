"""Which columns of the sample table follow the principal components, and which samples stand apart."""

import re
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy import stats
from scipy.spatial import KDTree

from dmrkit._design.variables import blank_as_missing
from dmrkit._kernels.jit import Floats
from dmrkit._utils.text import label

N_SHOWN = 6
# These are computed from the values, and so follow the components by construction.
_OF_VALUES = ("mean", "frac_missing", "frac_failed", "n_trimmed", "qc_outcome")
# A variable drives a component if it explains this share of it, and passes an F-test after Bonferroni's correction.
_NOTABLE_SHARE, _ALPHA = 0.25, 0.05
_BATCH = re.compile(r"(?i)sentrix|slide|chip|plate|batch|array_type|^(run|lane|lab|centre|center|source)$")
# An outlier's neighbours are this many times as far away as the median sample's, and this many robust SDs further.
_LEAST_RATIO, _LEAST_SDS = 1.5, 4
_N_NEIGHBOURS = 3


def _as_levels(column: pd.Series) -> pd.Series:
    if column.dtype != "category":
        column = column.astype(pd.CategoricalDtype(natsorted(column.dropna().unique())))
    return column.cat.remove_unused_categories().cat.rename_categories(label)


def coded(column: pd.Series) -> pd.Series:
    """Return a measurement as floats, and anything else as categories."""
    column = blank_as_missing(column)
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > 2:
        return column.astype(float).replace([np.inf, -np.inf], np.nan)
    return _as_levels(column)


def _can_explain(column: pd.Series) -> bool:
    """Say whether a column varies, is known for most samples, and is no id, which would explain everything."""
    n_terms = column.nunique() if column.dtype == "category" else 2
    return bool(column.nunique() > 1 and column.notna().mean() > 0.5 and 2 * n_terms <= column.count())


def _terms(table: pd.DataFrame) -> Floats:
    """Return the centred columns of a linear model."""
    terms = (
        pd.get_dummies(table, dtype=float).fillna(0).to_numpy(float) if table.shape[1] else np.zeros((len(table), 1))
    )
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


def _best_coding(column: pd.Series, scores: Floats) -> pd.Series:
    """Return a column as it explains the components best. Whole numbers may be an age, or the names of plates."""
    column = coded(column)
    if column.dtype == "category" or (column.dropna() % 1).any():
        return column
    levels = _as_levels(column)
    if _BATCH.search(str(column.name)):
        return levels
    # Levels have to fit clearly better, since many sets of them are tried.
    fits_better = _can_explain(levels) and _regress(levels, scores)[1].min() < 0.01 * _regress(column, scores)[1].min()
    return levels if fits_better else column


def _grouping(column: pd.Series) -> bytes:
    """Return what is the same for columns that group the samples alike, under any names."""
    return bytes(pd.factorize(column)[0].tobytes())


def _with_chips(obs: pd.DataFrame) -> pd.DataFrame:
    """Add the chips and rows that ids such as ``9247377093_R02C01`` name, unless a column has them."""
    found = obs.index.to_series().astype("str").str.extract(r"(?P<chip>\d{10,12})_(?P<chip_row>R\d\d)C\d\d")
    known = {_grouping(column) for _, column in obs.items()}
    new = [name for name, column in found.items() if name not in obs and _grouping(column) not in known]
    return obs.join(found[new])


class Variables(NamedTuple):
    """The model's variables, and after them the other columns, by how much they explain."""

    table: pd.DataFrame
    explained: pd.DataFrame
    """Variables x components."""
    significant: pd.DataFrame
    n_modelled: int
    drivers: dict[str, int]
    """The variables outside the model that drive what it leaves of a component, and the first such component."""

    @classmethod
    def of(cls, modelled: pd.DataFrame, obs: pd.DataFrame, subject: str | None, scores: Floats, shares: Floats) -> Self:
        """Relate the columns to samples x components, which have these ``shares`` of the variance."""
        inside = {name: coded(column) for name, column in modelled.items()}
        unused = _with_chips(obs).drop(columns=[*inside, *_OF_VALUES], errors="ignore")
        outside = {name: _best_coding(column, scores) for name, column in unused.items() if column.nunique() > 1}
        outside = {name: column for name, column in outside.items() if _can_explain(column)}
        columns = inside | outside
        fits = np.array([_regress(column, scores) for column in columns.values()]).reshape(len(columns), 2, len(shares))
        explained = pd.DataFrame(fits[:, 0], list(columns))
        significant = pd.DataFrame(fits[:, 1] * fits[:, 1].size < _ALPHA, list(columns))

        others = (explained.loc[list(outside)] @ shares).sort_values(ascending=False, kind="stable").index
        # Another name for the tested groups, or a batch that surrogate variables have caught, is no news.
        subjects = {subject: obs[subject].astype("category")} if subject else {}
        model = _terms(pd.DataFrame(inside | subjects, obs.index))
        residuals = scores - model @ np.linalg.lstsq(model, scores, rcond=1e-10)[0]
        left = residuals.var(axis=0) / scores.var(axis=0).clip(1e-300)
        drivers = {}
        for name in others:
            r2, p = _regress(outside[name], residuals)
            if (drives := (r2 * left >= _NOTABLE_SHARE) & (p * len(outside) * len(shares) < _ALPHA)).any():
                drivers[name] = int(drives.argmax())
        shown = [*inside, *others]
        return cls(
            pd.DataFrame(columns, obs.index)[shown], explained.loc[shown], significant.loc[shown], len(inside), drivers
        )

    def main(self, most: int) -> list[str]:
        """Return the tested variable, if there is one, and those that explain most of the first two components."""
        tested = list(self.table.columns[: min(self.n_modelled, 1)])
        rest = self.explained.drop(index=tested).iloc[:, :2].max(axis=1)
        return [*tested, *rest.nlargest(most - len(tested)).index]

    def notes(self) -> list[str]:
        """Return a sentence on each of the drivers."""
        outside = ", and is not in the model" * bool(self.n_modelled)
        return [
            f"{name} explains {self.explained.loc[name, component]:.0%} of PC{component + 1}{outside}."
            for name, component in self.drivers.items()
        ]

    def confounded(self, tested: pd.DataFrame) -> dict[str, float]:
        """Return the batches outside the model that go with the tested variables, and the share that each explains."""
        terms = _terms(pd.DataFrame({name: coded(column) for name, column in tested.items()}, tested.index))
        batches = [name for name in self.table.columns[self.n_modelled :] if _BATCH.search(name)]
        # A sample sheet and the IDAT files name the same chips, and one warning is enough.
        is_repeat = pd.Index([_grouping(self.table[name]) for name in batches], dtype=object).duplicated()
        batches = list(pd.Index(batches)[~is_repeat])
        fits = {name: _regress(self.table[name], terms) for name in batches}
        return {
            name: float(r2.max())
            for name, (r2, p) in fits.items()
            if ((r2 >= _NOTABLE_SHARE) & (p * len(batches) < _ALPHA)).any()
        }


def outliers(scores: pd.DataFrame) -> pd.Series:
    """Return the samples that are far from all others, the furthest first, by their distance over the median one."""
    # In a study of ten or more, two samples that failed alike are still found.
    rank = 2 if len(scores) >= 10 else 1
    apart, nearest = KDTree(scores).query(scores, min(_N_NEIGHBOURS + 1, len(scores)))
    logs = np.log(apart[:, rank].clip(1e-12))
    limit = max(np.log(_LEAST_RATIO), _LEAST_SDS * stats.median_abs_deviation(logs, scale="normal"))
    # The samples of a whole noisy plate or tissue are far apart, but no further than their neighbours are.
    stands_out = logs - np.median(logs[nearest[:, 1:]], axis=1) > np.log(_LEAST_RATIO)
    ratios = pd.Series(np.exp(logs - np.median(logs)), scores.index)
    return ratios[stands_out & (ratios > np.exp(limit))].sort_values(ascending=False)
