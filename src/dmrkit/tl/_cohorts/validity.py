"""Whether a study can replicate another: it has other samples, and its variable is coded in the same direction."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.probes import fit_chunk
from dmrkit._analysis.study import Study
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.sampling import some_columns
from dmrkit._core.values import Values, read_probes
from dmrkit._design.terms import without_codes
from dmrkit._genome.coordinates import base_ids
from dmrkit._inference import tails
from dmrkit._inference.linear import statistic
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.ids import among
from dmrkit._utils.text import listing
from dmrkit.io._summaries import COHORT_ERRORS, COHORT_ESTIMATES, tests_key
from dmrkit.tl._cohorts.effects import Effects
from dmrkit.tl._cohorts.independence import are_same_cohort
from dmrkit.tl._cohorts.overlap import N_PROBES, shared_samples

# A coding is in doubt if this share of the hits go the other way, and this share do so significantly.
_OPPOSITE = 0.8
_SIGNIFICANTLY_OPPOSITE = 0.25


def _sides(contrast: str) -> list[str]:
    """Return the level that was tested and its reference, or nothing for a number."""
    levels = without_codes(contrast).split(": ", 1)[-1].casefold().split(" vs ")
    return levels if len(levels) == 2 else []


def check_contrasts(ours: str, theirs: str) -> bool:
    """Raise if a level is on opposite sides of two contrasts. Return whether their names show that they agree."""
    our_sides = _sides(ours)
    their_sides = _sides(theirs)
    if any(one == other for one, other in zip(our_sides, reversed(their_sides), strict=False)):
        raise ValueError(f"The discovery study compared {theirs}, but this is {ours}. Swap them with reference=.")
    # Codes such as 0 and 1 may stand for anything.
    named = [side for side in our_sides if side not in ("true", "false") and any(map(str.isalpha, side))]
    return bool(set(named) & set(their_sides))


def check_directions(estimates: Floats, one_sided_log_p: Floats, ours: str, theirs: str) -> None:
    """Raise if the hits are plainly reversed. The p-values are those in the direction of each estimate."""
    tested = ~np.isnan(one_sided_log_p)
    opposite = estimates[tested] < 0
    # A hit that goes the same way has a p-value of 1 for being reversed.
    reversed_log_p = np.where(opposite, one_sided_log_p[tested], 0.0)
    fdr = tails.adjust(reversed_log_p, "fdr_bh", len(opposite))
    n_significant = np.sum(fdr < tails.ALPHA)
    if n_significant >= max(2, _SIGNIFICANTLY_OPPOSITE * len(opposite)) and opposite.mean() >= _OPPOSITE:
        raise ValueError(
            f"{opposite.sum():,} of the {len(opposite):,} hits go the opposite way here, so {ours!r} seems to be coded "
            f"the other way round than the discovery study's {theirs!r}. Swap the levels with reference=, or reverse "
            "the variable. If both are coded alike, pass same_coding=True."
        )


def _shared_probes(ours: AnnData, theirs: AnnData) -> tuple[Ints, Ints]:
    """Return where some CpGs that both studies have are in the ``var`` of each."""
    our_ids = base_ids(ours.var_names)
    their_ids = base_ids(theirs.var_names)
    shared = np.flatnonzero(among(our_ids, their_ids) & ~our_ids.duplicated())
    if not len(shared):
        return shared, shared
    columns = some_columns(our_ids, N_PROBES, shared)
    others = np.flatnonzero(their_ids.isin(our_ids[columns]) & ~their_ids.duplicated())
    return columns, others[their_ids[others].get_indexer(our_ids[columns])]


def _betas(adata: AnnData, params: Params, columns: Ints) -> pd.DataFrame:
    """Return probes x the samples that the analysis with these ``params`` has used."""
    used = pd.Index(np.asarray(params["samples_used"]))
    values = Values(adata, params.get("layer"), params.get("scale"), adata.obs_names.get_indexer(used))
    return pd.DataFrame(read_probes(values, columns).betas, columns=used)


def _cohort_statistics(summary: AnnData) -> Iterator[Floats]:
    """Yield the t statistics of a summary, and those of each cohort if it is a meta-analysis."""
    result = Result.read(summary, tests_key(summary))
    yield Effects.of(result).t
    if COHORT_ESTIMATES in summary.varm:
        yield from (np.asarray(summary.varm[COHORT_ESTIMATES]) / np.asarray(summary.varm[COHORT_ERRORS])).T


def _check_values_differ(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    """Raise if two tables of the same probes x their samples have a sample in common."""
    pairs = shared_samples(ours, theirs)
    if pairs:
        names = list(dict.fromkeys(own for own, _ in pairs))
        raise ValueError(
            f"{len(names):,} of this study's samples have the values of samples of the discovery study: "
            f"{listing(names)}. There, the first is called {pairs[0][1]!r}. Hits cannot be replicated in the same "
            "samples that gave them, so leave those out."
        )


def check_other_samples(study: Study, discovery: AnnData, key: str) -> None:
    """Raise if a study has samples of the discovery study, as their values or else their statistics show."""
    ours, theirs = _shared_probes(study.adata, discovery)
    if not len(ours):
        return
    if discovery.n_obs:
        our_betas = _betas(study.adata, study.params, ours)
        their_betas = _betas(discovery, Result.read(discovery, key).params, theirs)
        _check_values_differ(our_betas, their_betas)
        return

    fit = study.map_chunks(ours, partial(fit_chunk, study))
    t = np.where(fit.status == status.OK, statistic(fit), np.nan)
    if any(are_same_cohort(t, other[theirs]) for other in _cohort_statistics(discovery)):
        raise ValueError(
            "This study's statistics are far closer to those of the discovery study, or of one of its cohorts, than "
            "those of other samples can be. Hits cannot be replicated in the same samples that gave them."
        )
