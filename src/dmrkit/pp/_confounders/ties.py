"""Whether hidden variables that are tied to the tested terms can be told from those terms' own biology.

A confounder and a mediator leave the same marks in the data, so no estimate tells them apart. Two things do show that
a hidden variable is not just the tested one over again: most of its variation is unrelated to it, or it sorts the
samples into sharp groups that cut across it, as a batch does and a tumour's purity or a mixture of cells does not.
"""

import numpy as np

from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats
from dmrkit._tuning import confounders as tuning
from dmrkit.pp._confounders.frames import Frame, adjusted_for
from dmrkit.pp._confounders.probes import CentredProbes, count_hits


def _best_split(scores: Floats) -> Floats:
    """Return 0 and 1 for the lower and the higher scores, cut where that leaves the least variance within the two."""
    order = np.argsort(scores)
    n_lower = np.arange(1, len(scores))
    n_higher = len(scores) - n_lower
    # Up to a constant, the sum of squares between the groups is (sum of the lower deviations)^2 / (n_lower n_higher).
    lower_sums = np.cumsum(scores[order] - scores.mean())[:-1]
    between = lower_sums**2 / (n_lower * n_higher)
    cut = scores[order[between.argmax()]]
    return (scores > cut).astype(float)


def _two_means(frame: Frame, span: Floats) -> Floats:
    """Return 0 and 1 for two groups of samples that the orthonormal columns of ``span`` tell apart."""
    # The search starts from the combination of the columns that follows the tested terms best.
    _, _, combinations = np.linalg.svd(frame.tested @ span)
    groups = _best_split(span @ combinations[0])
    for _ in range(tuning.MOST_TWO_MEANS_STEPS):
        fitted = span @ (groups @ span) + frame.nuisance @ groups @ frame.nuisance
        regrouped = _best_split(fitted)
        if np.array_equal(regrouped, groups):
            break
        groups = regrouped
    return groups


def _sharp_groups(model: Model, frame: Frame, variables: Floats) -> Floats | None:
    """Return a column that marks two sharp groups of samples behind the tie of ``variables``, if there are such.

    They are judged on the residuals of the whole model, in which the tested terms have no part.
    """
    span = frame.beyond_nuisance(variables)
    groups = _two_means(frame, span)[:, None]

    # The groups as a unit vector beside the nuisance terms, and the part of it that cuts across the tested terms.
    terms = frame.all_terms
    direction = complete_basis(adjusted_for(model, groups)).q[-model.n_tested - 1]
    crossing = direction - terms @ direction @ terms
    crossing_share = crossing @ crossing
    df_left = frame.df - span.shape[1]
    if crossing_share < 1 - tuning.SAME_GROUPS_R2 or df_left < 1:
        return None

    # The adjusted R2 of that part on the residuals of the variables.
    residual_span, _ = np.linalg.qr(span - terms.T @ (terms @ span))
    r2 = np.sum((crossing @ residual_span) ** 2) / crossing_share
    adjusted_r2 = 1 - (1 - r2) * frame.df / df_left
    return groups if adjusted_r2 > tuning.SHARP_GROUPS_R2 else None


def may_be_biology(model: Model, probes: CentredProbes, variables: Floats) -> bool:
    """Say whether, beyond any sharp groups, the variables are closely tied to the tested terms and take most hits."""
    frame = Frame.of(model)
    if frame.tie(variables) <= tuning.CLOSE_TIE:
        return False

    # Sharp groups are a batch. What counts is the tie that is left within them.
    groups = _sharp_groups(model, frame, variables)
    within_groups = frame if groups is None else Frame.of(adjusted_for(model, groups))
    if within_groups.tie(variables) <= tuning.CLOSE_TIE:
        return False
    adjusted = Frame.of(adjusted_for(model, variables))
    return count_hits(probes, frame, before=within_groups, after=adjusted).most_are_lost
