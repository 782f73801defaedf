"""A weighted sum of betas for each sample: an epigenetic clock, a smoking score or a risk score."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

from dmrkit._core.betas import read_betas
from dmrkit._core.container import Data, modality
from dmrkit._core.output import Output
from dmrkit._core.params import Params, Scale
from dmrkit._core.results import Result, digest, result_keys
from dmrkit._core.source import Source
from dmrkit._genome.probe_ids import matching_pairs
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_between, check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import described, listing
from dmrkit.io._annotation.weights import Weights, WeightSource, read_weights
from dmrkit.pp._checks.age import acceleration, far_from_recorded, recorded_ages

_ADULT_AGE = 20


def _horvath(sums: Floats) -> Floats:
    """Return years from Horvath's scale, which is logarithmic up to adulthood and linear after it."""
    return np.where(sums < 0, (1 + _ADULT_AGE) * np.exp(np.minimum(sums, 0)) - 1, (1 + _ADULT_AGE) * sums + _ADULT_AGE)


_TRANSFORMS: dict[str | None, Callable[[Floats], Floats]] = {
    None: np.asarray,
    "horvath": _horvath,
    "logistic": special.expit,
}


def _matched(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """Return a row for each of ``ids``: the mean of the rows of ``table`` that it names, or else NaN."""
    rows, found = matching_pairs(ids, table.index)
    return table.iloc[found].groupby(rows).mean().reindex(range(len(ids))).set_axis(ids)


def _typical_betas(fill: float | WeightSource, ids: pd.Index) -> pd.Series:
    """Return what stands in for CpGs that no sample has."""
    if isinstance(fill, int | float):
        check_between("fill", fill, 0, 1)
        return pd.Series(float(fill), ids)
    table = read_weights(fill, what="typical betas")
    if not table.of_probes.dropna().between(0, 1).all():
        raise ValueError(f"fill= takes betas, but {table.source} has values outside [0, 1].")
    typical = _matched(table.of_probes.to_frame(), ids).iloc[:, 0]
    if typical.hasnans:
        raise ValueError(f"Neither the study nor {table.source} has a beta for {listing(ids[typical.isna()])}.")
    return typical


def _used(weights: Weights) -> pd.Series:
    """Return the weights that are not 0."""
    numbers = pd.concat([weights.of_probes, pd.Series({"the intercept": weights.intercept or 0.0})])
    if len(unknown := numbers.index[~np.isfinite(numbers)]):
        raise ValueError(f"{weights.column!r} of {weights.source} has no number for {listing(unknown)}.")
    if not weights.of_probes.any():
        raise ValueError(f"{weights.source} has no weights other than 0 in {weights.column!r}.")
    return weights.of_probes[weights.of_probes != 0]


def _intercept(weights: Weights, given: float | None) -> float:
    if given is not None and weights.intercept not in (None, 0, given):
        raise ValueError(f"{weights.source} has the intercept {weights.intercept:g}, so drop intercept={given:g}.")
    return float(given if given is not None else weights.intercept or 0)


def _check_columns_are_free(adata: AnnData, key: str) -> None:
    taken = [name for name in (key, f"{key}_acceleration") if name in adata.obs]
    if taken and key not in result_keys(adata, "score"):
        raise ValueError(f"obs has your own {listing(taken)}, which would be lost. Choose another key_added.")


def score(
    data: Data,
    weights: WeightSource,
    *,
    column: str | None = None,
    intercept: float | None = None,
    transform: Literal["horvath", "logistic"] | None = None,
    age: str | None = None,
    max_missing: float = 0.2,
    fill: float | WeightSource = 0.5,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "score",
    copy: bool = False,
) -> Data | None:
    """Sum each sample's betas with a table of weights: an epigenetic clock, a smoking score or a risk score.

    Ids match with or without EPIC v2's suffixes, and replicates are averaged. A value that is missing or failed
    detection is replaced by its CpG's mean in the other samples. Call this before :func:`filter_probes`, which may drop
    CpGs that the score needs.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    weights
        A file or DataFrame with probe ids and weights, such as one of biolearn's tables or your own hits; or a Series
        or dict by id. A row called ``intercept`` is the intercept. A region's weight applies to its CpGs' mean.
    column
        The column of the weights, if the table has several and none is called ``weight`` or ``coefficient``.
    intercept
        The intercept, if the table has none.
    transform
        What to do with the sum. ``"horvath"`` turns it into years, as Horvath's clocks need (Horvath 2013,
        doi:10.1186/gb-2013-14-10-r115), and ``"logistic"`` into a probability.
    age
        The ``obs`` column of the recorded age, for a clock. This adds age acceleration, and warns of samples whose
        predicted age is far from it. :func:`check_samples` then flags them too.
    max_missing
        The largest share of the absolute weights that may belong to missing CpGs. It is an error if the study lacks
        more, and a single sample that does gets NaN.
    fill
        The beta of CpGs that no sample has: a number, or a table of typical betas by id. It shifts all sums alike, so
        it matters for a predicted age, and not for differences between samples' sums.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"`` or ``"m"``; by default as recorded in ``uns["dmrkit"]``, else betas. The weights are for betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        The column of ``obs`` to write.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obs[key_added]`` and, with ``age``,
    ``obs[key_added + "_acceleration"]``, the residual of its regression on age. ``uns[key_added]`` has ``params``,
    ``n_probes``, the number of the table's CpGs that were found, and ``missing_weight``, the share of the rest.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> discovery, others = adata[:30].copy(), adata[30:].copy()
    >>> dk.tl.ewas(discovery, "group", reference="control")
    >>> hits = dk.get.regions(discovery, "ewas", alpha=0.05)
    >>> dk.pp.score(others, hits, column="delta_beta", key_added="risk")
    >>> means = others.obs.groupby("group")["risk"].mean()
    >>> bool(means["case"] > means["control"])
    True
    """
    check_choice("transform", transform or "horvath", ("horvath", "logistic"))
    check_between("max_missing", max_missing, 0, 1)
    source = Source("score", data, mod, layer, scale)
    output = Output(source, key_added, copy)
    adata = source.adata
    _check_columns_are_free(adata, key_added)
    ages = None if age is None else recorded_ages(source.samples.column(age))
    model = read_weights(weights, column)
    offset = _intercept(model, intercept)
    used = _used(model)

    columns = np.unique(matching_pairs(used.index, adata.var_names)[1])
    betas = _matched(read_betas(adata, columns, layer, scale), used.index)
    shares = used.abs() / used.abs().sum()
    absent = betas.isna().all(axis=1)
    missing_weight = float(shares[absent].sum())
    lacking = f"{absent.sum():,} of the {len(used):,} CpGs of {model.source}, with {missing_weight:.1%} of its weight"
    if missing_weight > max_missing or absent.all():
        raise ValueError(
            f"The study lacks {lacking}, such as {listing(used.index[absent][:2])}; its own ids are like "
            f"{listing(adata.var_names[:2])}. Score before filtering probes, use weights for this array, or raise "
            f"max_missing={max_missing:g}."
        )

    stand_ins = betas.mean(axis=1)
    if absent.any():
        stand_ins[absent] = _typical_betas(fill, used.index[absent])
        taken_as = f"{fill:g}, which may shift all scores" if isinstance(fill, int | float) else "in fill="
        logger.warning("The study lacks %s. Their betas are taken as %s.", lacking, taken_as)
    sums = offset + used @ betas.where(betas.notna(), stand_ins, axis=0)
    too_sparse = shares @ betas.isna().astype(float) > max_missing + 1e-12
    if too_sparse.any():
        names = listing(adata.obs_names[too_sparse])
        logger.warning("No score for %s, in which over %s of the weight is missing.", names, f"{max_missing:.0%}")
    scores = pd.Series(_TRANSFORMS[transform](sums.to_numpy()), adata.obs_names).mask(too_sparse)

    added = {key_added: scores}
    if ages is not None:
        added[f"{key_added}_acceleration"] = acceleration(scores, ages)
        for finding in far_from_recorded(key_added, scores, ages):
            logger.warning("Flagged (age): %r %s.", finding.sample, finding.detail)
    logger.info("score: %s, from %d of %d CpGs.", key_added, (~absent).sum(), len(used))

    options = {"weights": described(weights), "column": model.column, "intercept": offset, "transform": transform}
    options |= {"age": age, "max_missing": max_missing, "fill": fill if np.isscalar(fill) else described(fill)}
    params: Params = {"layer": layer, "scale": scale}
    # Scores of two studies can be joined if these agree.
    recipe = digest(used, stand_ins[absent], pd.Series({"intercept": offset, "transform": transform}))
    details = {"n_probes": int((~absent).sum()), "missing_weight": missing_weight, "recipe": recipe}
    result = Result(details=details, params=params)
    copied = output.store(result, options)
    changed = modality(data if copied is None else copied, mod)
    changed.obs = pd.DataFrame(changed.obs).drop(columns=f"{key_added}_acceleration", errors="ignore").assign(**added)
    return copied
