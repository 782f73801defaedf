"""A seeded grid of study designs, laid over real methylation with a variable that means nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

SIZES = (4, 6, 8, 10, 12, 16, 24, 32, 40, 60, 100, 160, 296)
CHOICES = {
    "share": {0.5: 3, 0.25: 1, 0.07: 1},
    "variable": {"binary": 5, "levels": 1, "normal": 1, "log-normal": 1, "mostly zero": 1, "interaction": 1},
    "covariates": {"none": 4, "confounded": 2, "pairs": 1, "chips": 1},
    "repeats": {"none": 7, "pairs": 1, "sets of 4": 0.5, "some pairs": 1, "twins": 1, "visits": 1},
    "noise": {"equal": 4, "1.5 SD": 1, "2.5 SD": 1, "2.5 SD in the others": 0.5, "2.5 SD on a fifth": 1},
    "missing": {0.0: 3, 0.05: 1},
}
"""Each axis of the grid, and how often its values are drawn."""


@dataclass(frozen=True)
class Cell:
    """One design."""

    study: str
    size: int
    share: float = 0.5
    """Of the samples that are cases, or in the smallest level."""
    variable: str = "binary"
    covariates: str = "none"
    repeats: str = "none"
    noise: str = "equal"
    """Where the variable is high, or growing with it."""
    missing: float = 0.0

    @property
    def n_cases(self):
        """The size of the smaller group."""
        return round(self.share * self.size)

    @property
    def possible(self):
        """Whether the axes fit together, and leave something to test."""
        paired = self.covariates == "pairs" or self.repeats in ("pairs", "sets of 4", "some pairs", "twins")
        plain = self.variable == "binary" and self.covariates == self.repeats == "none"
        return (
            self.n_cases >= (2 if plain else 3)
            and (plain or self.size >= (8 if self.repeats == "pairs" or self.variable == "normal" else 16))
            and (self.share == 0.5 or not (paired or self.variable in ("normal", "log-normal")))
            and (self.variable == "binary" or not paired)
            and (self.variable != "interaction" or self.n_cases >= 6)
            and (self.covariates != "pairs" or (self.repeats == "none" and self.size <= 100))
            and (self.covariates != "chips" or self.size >= 60)
            and (self.repeats != "visits" or (self.variable == "normal" and self.size >= 24))
        )


def draw_cells(sizes_of_studies, n_cells, seed, suits=lambda cell: True):
    """Return distinct cells, for studies that have these numbers of samples."""
    rng, cells = np.random.default_rng(seed), {}
    while len(cells) < n_cells:
        study, size = str(rng.choice(list(sizes_of_studies))), int(rng.choice(SIZES))
        odds = {axis: np.array(list(often.values())) for axis, often in CHOICES.items()}
        drawn = {axis: list(CHOICES[axis])[rng.choice(len(p), p=p / p.sum())] for axis, p in odds.items()}
        drawn["variable"] = "normal" if drawn["repeats"] == "visits" else drawn["variable"]
        cell = Cell(study, size, **drawn)
        if size <= sizes_of_studies[study] and cell.possible and suits(cell):
            cells[cell] = None
    return list(cells)


def _subjects(cell, rng):
    n = cell.size
    if cell.repeats == "visits":
        return np.repeat(np.arange(n), rng.integers(1, 6, n))[:n]
    if cell.repeats == "sets of 4":
        return np.arange(n) // 4
    if cell.repeats == "some pairs":
        return np.r_[np.arange(n // 4 * 2) // 2, np.arange(n // 4 * 2, n)]
    return np.arange(n) // 2 if cell.repeats != "none" or cell.covariates == "pairs" else np.arange(n)


def _variable(cell, subject, side, rng):
    """Return the variable. If it is confounded, its high values are commoner on one ``side`` of a covariate."""
    n = cell.size
    if cell.repeats == "visits":
        steps = rng.lognormal(size=n).cumsum()
        return steps - steps[np.searchsorted(subject, subject)]
    if cell.repeats == "twins":
        concordant = subject < n // 8 * 2
        return np.where(concordant, subject % 2, np.arange(n) % 2).astype(float)
    if cell.repeats == "sets of 4":
        return (np.arange(n) % 4 == 0) * 1.0
    if subject[1] == subject[0]:
        return np.arange(n) % 2.0
    cases = np.arange(n) >= n - cell.n_cases
    values = {
        "binary": cases,
        "interaction": cases,
        "levels": np.where(cases, 2, np.arange(n) % 2) if cell.share < 0.5 else np.arange(n) % 3,
        "normal": rng.normal(size=n),
        "log-normal": rng.lognormal(size=n),
        "mostly zero": cases * rng.lognormal(size=n),
    }[cell.variable]
    lean = rng.normal(size=n) + (cell.covariates == "confounded") * side
    return np.sort(values).astype(float)[np.argsort(np.argsort(lean))]


def _spread(cell, dose, n_probes, rng):
    """Return samples x probes of relative SDs."""
    height = (dose - dose.min()) / np.ptp(dose)
    height = 1 - height if "others" in cell.noise else height
    chosen = rng.random(n_probes) < (0.2 if "fifth" in cell.noise else 1)
    return 1 + np.outer(height, chosen) * (0 if cell.noise == "equal" else float(cell.noise.split()[0]) - 1)


@dataclass
class Drawn:
    """One run of a cell."""

    m_values: np.ndarray
    obs: pd.DataFrame
    var: pd.DataFrame
    design: dict
    """The arguments that test it, beside the variable "x"."""
    dose: np.ndarray
    """How much of a planted effect each sample gets."""

    def study(self, effects=0.0):
        """Return it as betas, with each probe's M-values shifted by these for a dose of 1."""
        values = special.expit(np.log(2) * (self.m_values + np.outer(self.dose - self.dose.mean(), effects)))
        return AnnData(values, obs=self.obs, var=self.var)


def draw_study(cell, m_values, var, side, rng):
    """Draw samples x probes ``m_values``. ``side`` is a covariate with real effects."""
    n, mean = cell.size, m_values.mean(axis=0)
    rows, subject = rng.permutation(len(m_values))[:n], _subjects(cell, rng)
    obs = pd.DataFrame({"side": side[rows]}, index=[f"s{i:03}" for i in range(n)])
    dose = obs["x"] = _variable(cell, subject, side[rows], rng)
    design, noisy = {"covariates": []}, dose
    if cell.variable == "levels":
        obs["x"], dose = pd.Categorical.from_codes(dose.astype(int), list("abc")), (dose == 2).astype(float)
        noisy = dose
    if cell.variable == "interaction":
        obs["u"], obs["z"] = dose, np.argsort(np.lexsort((rng.random(n), dose))) % 2.0
        dose = obs["x"] = dose * obs["z"].to_numpy()
        design["covariates"] += ["u", "z"]
    if cell.covariates == "confounded":
        # Noise multiplies the deviations from each side's mean, so that it does not interact with the covariate.
        mean = np.stack([m_values[side == level].mean(axis=0) for level in (0, 1)])[side[rows]]
        design["covariates"] += ["side"] * (obs["side"].nunique() - 1)

    values = mean + (m_values[rows] - mean) * _spread(cell, noisy, m_values.shape[1], rng)

    def shared(groups, size):
        """Return what the samples of a group have in common: a real sample's deviations, at a size for each probe."""
        donors = m_values[rng.integers(len(m_values), size=groups.max() + 1)] - m_values.mean(axis=0)
        return (donors * size * rng.uniform(0.4, 1.6, len(var)))[groups]

    if cell.covariates == "chips":
        chip = rng.permutation(n) % min(40, n // 6)
        values, obs["chip"] = values + shared(chip, 0.5), pd.Categorical([f"chip {i}" for i in chip])
        design["covariates"] += ["chip"]
    if len(np.unique(subject)) < n:
        values, obs["subject"] = values + shared(subject, 1.0), pd.Categorical([f"subject {i}" for i in subject])
        design["covariates"] += ["subject"] * (cell.covariates == "pairs")
        design |= {} if cell.covariates == "pairs" else {"subject": "subject"}
    if cell.repeats == "visits":
        # Every subject has a trend of its own, and as many go up as down.
        values += (
            shared(subject, 0.5)
            * ((dose - obs["x"].groupby(subject).transform("mean").to_numpy()) / dose.std())[:, None]
        )
    if cell.missing:
        values[rng.random(values.shape) < cell.missing] = np.nan
    return Drawn(values, obs, var, design, dose)
