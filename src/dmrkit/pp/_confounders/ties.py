"""Whether hidden variables that are tied to the tested terms can be told from those terms' own biology.

A confounder and a mediator leave the same marks in the data, so no estimate tells them apart. Two things do show that
a hidden variable is not just the tested one over again: most of its variation is unrelated to it, or it sorts the
samples into sharp groups that cut across it, as a batch does and a tumour's purity or a mixture of cells does not.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats

_SHARP = 0.9
# Groups that follow the variable more closely than this are the variable, with a few samples mislabelled.
_SAME = 0.8
_MAX_STEPS = 20


def adjusted_for(model: Model, columns: Floats) -> Model:
    """Return the model with samples x ``columns`` as its last nuisance terms."""
    centred = columns - columns.mean(axis=0)
    scaled = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
    nuisance, tested = np.vsplit(model.columns, [-model.n_tested])
    return model._replace(columns=np.ascontiguousarray(np.vstack([nuisance, scaled.T, tested])))


class Frame(NamedTuple):
    """A model as orthonormal rows, and the degrees of freedom that it leaves."""

    nuisance: Floats
    tested: Floats
    df: int

    def beyond(self, variables: Floats) -> Floats:
        """Return orthonormal columns for what ``variables`` add to the nuisance terms."""
        vectors, lengths, _ = np.linalg.svd(variables - self.nuisance.T @ (self.nuisance @ variables), False)
        return vectors[:, lengths > 1e-8]

    def overlap(self, variables: Floats) -> float:
        """Return the share of the tested terms that ``variables`` explain."""
        return float(np.sum((self.tested @ self.beyond(variables)) ** 2) / len(self.tested))

    def tie(self, variables: Floats) -> float:
        """Return that share for the closest contrast, less what chance explains, as an adjusted R squared does."""
        n_tested = len(self.tested)
        closest = np.linalg.norm(self.tested @ self.beyond(variables), 2) ** 2
        chance = (np.sqrt(variables.shape[1]) + np.sqrt(n_tested - 1)) ** 2 / (self.df + n_tested)
        return float((closest - chance) / (1 - chance)) if chance < 1 else 0.0

    def p_values(self, variables: Floats) -> Floats:
        """Test whether each of the variables follows the tested terms."""
        shares = np.sum((self.tested @ variables) ** 2, axis=0) / np.sum(variables**2, axis=0)
        return np.asarray(special.betaincc(len(self.tested) / 2, self.df / 2, shares.clip(0, 1)))


def _split(scores: Floats) -> Floats:
    """Return 0 and 1 for the two runs of scores that leave the least variance within them."""
    order, sizes = np.argsort(scores), np.arange(1, len(scores))
    between = np.cumsum(scores[order] - scores.mean())[:-1] ** 2 / (sizes * sizes[::-1])
    return (scores > scores[order[between.argmax()]]).astype(float)


def sharp_groups(model: Model, frame: Frame, variables: Floats) -> Floats:
    """Return a column that marks two sharp groups of samples behind the tie of ``variables``, or no column.

    The search is two-means within the span of the variables, from their fit of the tested terms. It is judged on the
    residuals, which the labels have no part in.
    """
    span, fitted = frame.beyond(variables), np.vstack([frame.nuisance, frame.tested])
    groups = _split(span @ np.linalg.svd(frame.tested @ span)[2][0])
    for _ in range(_MAX_STEPS):
        before, groups = groups, _split(span @ (groups @ span) + frame.nuisance @ groups @ frame.nuisance)
        if np.array_equal(before, groups):
            break
    own = complete_basis(adjusted_for(model, groups[:, None])).q[-model.n_tested - 1]
    crossing = own - fitted @ own @ fitted
    size, df_left = crossing @ crossing, frame.df - span.shape[1]
    if size < 1 - _SAME or df_left < 1:
        return np.empty((len(groups), 0))
    components = np.linalg.qr(span - fitted.T @ (fitted @ span))[0]
    blur = (1 - np.sum((crossing @ components) ** 2) / size) * frame.df / df_left
    return groups[:, None][:, : int(blur < 1 - _SHARP)]
