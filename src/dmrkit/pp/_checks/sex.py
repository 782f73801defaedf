"""The sex that the probes on X and Y show, against the one recorded."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Samples
from dmrkit._design.variables import blank_as_missing
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._idat.probes import FEWEST_FOR_SEX, on_chromosome
from dmrkit.io._table.cells import as_text
from dmrkit.io._table.names import plain
from dmrkit.pp._checks.earlier import Earlier
from dmrkit.pp._checks.findings import Checked, Finding
from dmrkit.pp._distributions import Strata, histograms

SEXES = ("female", "male")
UNCLEAR = {"y_signal": (-3.0, -1.5), "x_inactivation": (0.4, 0.7)}
"""Between these, a measure alone speaks for neither sex."""

# Clusters of x_inactivation are this far apart. Female placentas and an ovarian tumour go down to 0.5.
_GAP = 0.08
_LOWEST_FEMALE = 0.5
# The limits of a cluster's median.
_MALE_CLUSTER, _FEMALE_CLUSTER = 0.45, 0.55
# Men have 0.5 to 0.8, and women up to 0.15.
_FEWEST_Y_BETAS = 0.3

# Also as ArrayExpress and GEOquery name it.
_COLUMN = re.compile("(characteristics)?(sex|gender)(ch1)?")
_WORDS = dict.fromkeys(("f", "female", "woman"), "female") | dict.fromkeys(("m", "male", "man"), "male")
_UNKNOWN = r"u|unk|unknown|other|missing|n/?a|\?+|-+|-\d+|99*"


def _x_inactivation(adata: AnnData) -> pd.Series:
    """Return how many of the probes on X with a beta below 0.7 lie above 0.2, as islands do on an inactive X."""
    if len(columns := on_chromosome(pd.DataFrame(adata.var), "X")) < FEWEST_FOR_SEX:
        return pd.Series(np.nan, adata.obs_names)
    tenths = histograms(adata, Strata.single(adata), columns, 10)[:, 0]
    partly, counted = tenths[:, 2:7].sum(axis=1), pd.Series(tenths[:, :7].sum(axis=1), adata.obs_names)
    return partly / counted.where(counted >= FEWEST_FOR_SEX / 2)


def _y_betas(adata: AnnData) -> pd.Series:
    """Return the share of the probes on Y with a beta below 0.2 or above 0.7. Background fails, or lies between."""
    if len(columns := on_chromosome(pd.DataFrame(adata.var), "Y")) < FEWEST_FOR_SEX:
        return pd.Series(np.nan, adata.obs_names)
    tenths = histograms(adata, Strata.single(adata), columns, 10)[:, 0]
    # If Y was masked in every sample, it says nothing.
    if not tenths.any():
        return pd.Series(np.nan, adata.obs_names)
    clear = tenths[:, :2].sum(axis=1) + tenths[:, 7:].sum(axis=1)
    return pd.Series(clear / len(columns), adata.obs_names)


def _as_sexes(column: pd.Series, predicted: pd.Series) -> pd.Series:
    """Return the recorded sexes. Two levels that are no English words are read as most samples show them."""
    text = as_text(blank_as_missing(column)).str.normalize("NFKC").str.lower().str.rstrip(".")
    text = text.mask(text.str.fullmatch(_UNKNOWN))
    levels = sorted(text.dropna().unique())
    meanings = _WORDS
    if len(levels) == 2 and not set(levels) <= set(_WORDS):
        readings = (dict(zip(levels, sexes, strict=True)) for sexes in (SEXES, SEXES[::-1]))
        meanings = max(readings, key=lambda reading: (text.map(reading) == predicted).sum())
        logger.warning("Reading %r as most samples show it: %s.", column.name, meanings)
    if unread := [level for level in levels if level not in meanings]:
        logger.warning("%s in %r is read as neither female nor male, and is not checked.", listing(unread), column.name)
    return text.map(meanings).astype("str")


def _measures(adata: AnnData) -> pd.DataFrame:
    """Return each sample's measures of X and Y, which are NaN where the study lacks the probes or signals."""
    technical = pd.DataFrame(adata.obsm.get("technical", pd.DataFrame(index=adata.obs_names)))
    signals = technical.reindex(columns=["x_intensity", "y_intensity"])
    signals = signals.where(signals > 0)
    return pd.DataFrame(
        {
            "y_signal": np.log2(signals["y_intensity"] / signals["x_intensity"]),
            "y_betas": _y_betas(adata),
            "x_inactivation": _x_inactivation(adata),
        }
    )


def _side(measure: pd.Series) -> pd.Series:
    """Return 1 above a measure's unclear range, -1 below it, and else 0."""
    low, high = UNCLEAR[str(measure.name)]
    return (measure > high).astype(int) - (measure < low)


def _by_gaps(x_inactivation: pd.Series) -> pd.Series:
    """Return the sex that each sample's cluster shows. The inactive X of placentas and tumours is less methylated."""
    scores = x_inactivation.dropna().sort_values()
    clusters = scores.groupby((scores.diff() >= _GAP).cumsum())
    medians = clusters.transform("median")
    male = (medians < _MALE_CLUSTER) & (clusters.transform("max") < _LOWEST_FEMALE)
    # The men of a study show how low its tissue can be, so without them a gap says nothing.
    female = (medians > _FEMALE_CLUSTER) & male.any()
    return (male.astype(int) - female).reindex(x_inactivation.index, fill_value=0)


def _predict(measures: pd.DataFrame) -> pd.Series:
    """Return each sample's sex, or nothing if X and Y disagree, as in a tumour that has lost either."""
    # Each vote is 1 for male, -1 for female and 0 for neither.
    by_y = _side(measures["y_signal"])
    by_x = -_side(measures["x_inactivation"])
    by_x = by_x.mask((by_x == 0) & (by_y == 0), _by_gaps(measures["x_inactivation"]))
    # Normalisation can make the background of an absent Y look unmethylated, so betas can only speak against a male.
    lacks_y = measures["y_signal"].isna() & (measures["y_betas"] < _FEWEST_Y_BETAS)
    by_x = by_x.mask(lacks_y & (by_x > 0), 0)
    return np.sign(by_y + by_x).map({-1: "female", 1: "male"}).astype("str")


def check_sex(samples: Samples, name: str | None, usable: pd.Index, earlier: Earlier) -> Checked:
    """Compare the sex that X and Y show with the recorded one."""
    ids = samples.adata.obs_names
    name = name or next((own for own in samples.names if _COLUMN.fullmatch(plain(own))), None)
    column = None if name is None else samples.column(name)
    metrics = _measures(samples.adata)
    metrics = metrics.fillna(earlier.measures(list(metrics), ids))
    if metrics[list(UNCLEAR)].isna().all(axis=None):
        return Checked(metrics[[]], [], ["sex, as there are too few probes on X"])
    predicted = _predict(metrics.loc[usable]).reindex(ids)
    metrics = metrics.dropna(axis=1, how="all").assign(predicted_sex=predicted)
    if column is None:
        metrics = metrics.join(earlier.measures(["recorded_sex"], ids))
        skipped = [] if "recorded_sex" in metrics else ["the recorded sex, as no column is called sex"]
        return Checked(metrics, earlier.found(["sex"], ids), skipped)
    metrics["recorded_sex"] = recorded = _as_sexes(column, predicted)
    wrong = predicted.index[predicted.notna() & recorded.notna() & (predicted != recorded)]
    details = {sample: f"recorded as {recorded[sample]}, but looks {predicted[sample]}" for sample in wrong}
    return Checked(metrics, [Finding(sample, "flagged", "sex", detail) for sample, detail in details.items()], [])
