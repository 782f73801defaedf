"""A linear model as orthonormal vectors over the samples, so that each fit is a projection."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Floats


def adjusted_for(model: Model, columns: Floats) -> Model:
    """Return the model with samples x ``columns`` as its last nuisance terms."""
    centred = columns - columns.mean(axis=0)
    scaled = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
    nuisance, tested = np.vsplit(model.columns, [-model.n_tested])
    return model._replace(columns=np.ascontiguousarray(np.vstack([nuisance, scaled.T, tested])))


class Frame(NamedTuple):
    """A model's terms as orthonormal rows. Its methods take ``variables`` as samples x variables."""

    nuisance: Floats
    tested: Floats
    """What the tested terms add to the nuisance terms."""
    df: int
    """The residual degrees of freedom."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the frame of a model, without the terms that are aliased."""
        basis = complete_basis(model)
        rows = basis.q[basis.q.any(axis=1)]
        return cls(rows[: -model.n_tested], rows[-model.n_tested :], int(basis.counts[DF]))

    @property
    def n_tested(self) -> int:
        """The number of tested terms."""
        return len(self.tested)

    @property
    def all_terms(self) -> Floats:
        """The rows of the whole model."""
        return np.vstack([self.nuisance, self.tested])

    def beyond_nuisance(self, variables: Floats) -> Floats:
        """Return orthonormal columns for what ``variables`` add to the nuisance terms."""
        residuals = variables - self.nuisance.T @ (self.nuisance @ variables)
        vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
        return vectors[:, singular_values > 1e-8]

    def overlap(self, variables: Floats) -> float:
        """Return the mean share of a tested term's variance that ``variables`` explain."""
        cosines = self.tested @ self.beyond_nuisance(variables)
        return float(np.sum(cosines**2) / self.n_tested)

    def tie(self, variables: Floats) -> float:
        """Return the share that ``variables`` explain of the contrast closest to them, adjusted for chance."""
        # The largest squared canonical correlation, and about what unrelated variables would have.
        r2 = np.linalg.norm(self.tested @ self.beyond_nuisance(variables), 2) ** 2
        by_chance = (np.sqrt(variables.shape[1]) + np.sqrt(self.n_tested - 1)) ** 2 / (self.df + self.n_tested)
        if by_chance >= 1:
            return 0.0
        # With one tested term, this is the usual adjusted R2.
        return float((r2 - by_chance) / (1 - by_chance))

    def p_values(self, variables: Floats) -> Floats:
        """Test whether each of the ``variables``, which are free of the nuisance terms, follows the tested terms."""
        r2 = np.sum((self.tested @ variables) ** 2, axis=0) / np.sum(variables**2, axis=0)
        # The F test: without an association, R2 has the distribution Beta(n_tested / 2, df / 2).
        return np.asarray(special.betaincc(self.n_tested / 2, self.df / 2, r2.clip(0, 1)))
