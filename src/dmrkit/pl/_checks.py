"""What :func:`dmrkit.pp.check_samples` measured, for all samples that it saw."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit.pl import _style as style
from dmrkit.pl._points import label_points
from dmrkit.pp._checks.assay import LEAST
from dmrkit.pp._checks.findings import KEY
from dmrkit.pp._checks.identity import MIXED, SAME_PERSON
from dmrkit.pp._checks.sex import UNCLEAR

_COLOURS = {"passed": style.GREYS[0], "flagged": style.BLUE, "failed": style.RED}
_SEXES = {"female": style.PALETTE[3], "male": style.BLUE, "not recorded": style.GREYS[1]}
_MOST_NAMED, _SIZE = 8, (5.6, 3.8)
_LIMIT: dict[str, Any] = {"color": style.INK, "linestyle": "--", "linewidth": 0.8}


def _stored(data: Data, mod: str | None) -> Mapping[str, Any]:
    if KEY not in (adata := modality(data, mod, KEY)).uns:
        raise KeyError("The samples have not been checked. Run dmrkit.pp.check_samples first.")
    return adata.uns[KEY]


def _scatter(ax: Axes, x: pd.Series, y: pd.Series, groups: pd.Series, colours: dict[str, str]) -> None:
    for level, colour in colours.items():
        if (own := (groups == level) & x.notna() & y.notna()).any():
            ax.scatter(x[own], y[own], 22, color=colour, alpha=0.85, linewidths=0, label=f"{level} ({own.sum()})")


def _name(ax: Axes, checks: Mapping[str, Any], x: pd.Series, y: pd.Series, *names: str) -> None:
    """Name the first samples that have a finding of one of these checks."""
    findings, metrics = checks["findings"], checks["metrics"]
    named = findings["sample"][findings["check"].isin(names)].astype("str").unique()[:_MOST_NAMED]
    texts = metrics.get("name", metrics.index.to_series())
    label_points(ax, [(style.elided(texts[own], 24), x[own], y[own], False) for own in named], np.c_[x, y])


def densities(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's density of autosomal betas at the time of its checks. A good sample has two peaks.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run3", 12, 1000)
    >>> adata = dk.io.read_idats("run3/SampleSheet.csv", probes="run3/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.densities(adata)
    """
    checks, ax = _stored(data, mod), style.axes(ax, _SIZE)
    curves = np.asarray(checks["densities"])
    betas = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1]
    for outcome, colour in _COLOURS.items():
        if (own := (checks["metrics"]["outcome"] == outcome).to_numpy()).any():
            lines = ax.plot(
                betas, curves[own].T, color=colour, linewidth=0.9, alpha=0.5 if outcome == "passed" else 0.9
            )
            lines[0].set_label(f"{outcome} ({own.sum()})")
    ax.set(xlabel="Beta", ylabel="Density", xlim=(0, 1), ylim=(0, None))
    style.set_title(ax, "Distribution of betas")
    style.legend_beside(ax)
    return ax


def controls(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's bisulfite conversion against its intensity, with the thresholds of both checks.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run4", 12, 1000)
    >>> adata = dk.io.read_idats("run4/SampleSheet.csv", probes="run4/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.controls(adata)
    """
    checks, ax = _stored(data, mod), style.axes(ax, _SIZE)
    style.set_title(ax, "Control probes")
    if "conversion" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "No control probes")
        return ax
    x, y = metrics["intensity"], 100 * metrics["conversion"]
    _scatter(ax, x, y, metrics["outcome"], _COLOURS)
    ax.axvline(LEAST["intensity"], **_LIMIT)
    ax.axhline(100 * LEAST["conversion"], **_LIMIT)
    ax.set(xlabel="Intensity, over the median sample's", ylabel="Bisulfite conversion (%)", xlim=(0, None))
    ax.set_ylim(None, 101)
    style.legend_beside(ax)
    _name(ax, checks, x, y, "bisulfite conversion", "intensity", "missing", "failed detection")
    return ax


def sex(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's X inactivation and Y intensity, coloured by recorded sex. Grey bands are inconclusive.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run5", 12, 1000)
    >>> adata = dk.io.read_idats("run5/SampleSheet.csv", probes="run5/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.sex(adata)
    """
    checks, ax = _stored(data, mod), style.axes(ax, _SIZE)
    style.set_title(ax, "Sex")
    if "predicted_sex" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "Too few probes on X")
        return ax
    table = metrics.reindex(columns=["x_inactivation", "y_signal", "recorded_sex"])
    x, y = table["x_inactivation"], table["y_signal"]
    if by_y := "y_signal" in metrics:
        ax.axhspan(*UNCLEAR["y_signal"], color=style.GREYS[1], alpha=0.3, linewidth=0)
    else:
        y = pd.Series(np.arange(1, len(x) + 1), x.index)
        ax.locator_params(axis="y", integer=True)
    ax.axvspan(*UNCLEAR["x_inactivation"], color=style.GREYS[1], alpha=0.3, linewidth=0)
    recorded = table["recorded_sex"].astype("str").fillna("not recorded")
    _scatter(ax, x, y, recorded, _SEXES)
    # A sample of the wrong sex lies among the others, which would hide it.
    wrong = checks["findings"]["sample"][checks["findings"]["check"] == "sex"].astype("str")
    ax.scatter(x[wrong], y[wrong], 40, color=list(recorded[wrong].map(_SEXES)), edgecolors=style.INK)
    ax.set(xlabel="X inactivation", ylabel=r"$\log_2$ intensity of Y over X" if by_y else "Sample", xlim=(-0.04, 1.04))
    style.legend_beside(ax, title="Recorded", alignment="left")
    _name(ax, checks, x, y, "sex")
    return ax


def identity(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's percentage of foreign DNA against its SNP correlation with the most similar sample.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run6", 12, 1000)
    >>> adata = dk.io.read_idats("run6/SampleSheet.csv", probes="run6/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.identity(adata)
    """
    checks, ax = _stored(data, mod), style.axes(ax, _SIZE)
    style.set_title(ax, "Identity")
    if "foreign_dna" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "Too few SNP probes")
        return ax
    x, y = metrics["closest_genotype"].fillna(0), 100 * metrics["foreign_dna"]
    _scatter(ax, x, y, metrics["outcome"], _COLOURS)
    ax.axvline(SAME_PERSON, **_LIMIT)
    ax.axhline(100 * MIXED, **_LIMIT)
    ax.set(xlabel="Correlation of SNPs with the closest sample", ylabel="Foreign DNA (%)")
    ax.set(xlim=(min(x.min(), 0) - 0.04, 1.04), ylim=(-1.5, max(y.max() + 3, 25)))
    style.legend_beside(ax)
    _name(ax, checks, x, y, "duplicate", "swap", "mixture")
    return ax
