"""Which samples may trade their values of the tested term, so that a permuted design is like the observed one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints

_N_STRATA = 4


@dataclass(frozen=True)
class Strata:
    """Samples grouped by what the covariates predict of the tested terms.

    Cases that are common on one side of a covariate share that side's variances and outliers, and so must permuted
    ones.
    """

    labels: Ints
    term: Floats
    """The residual of the combination of tested terms that the covariates predict best."""
    nuisance: Floats
    """Orthonormal covariates x samples."""

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """Return the strata of independent samples; None without covariates."""
        k, q = model.n_tested, complete_basis(model).q
        nuisance, terms = q[1:-k], model.columns[-k:] * model.root_weights
        if not len(nuisance):
            return None
        terms = terms / np.linalg.norm(terms, axis=1, keepdims=True)
        # Rounding keeps samples together that differ only by the error of the arithmetic.
        term = np.linalg.svd(np.round(terms @ nuisance.T, 9), full_matrices=False)[0][:, 0] @ terms
        predicted = term @ nuisance.T @ nuisance
        predicted, term = np.round([predicted, term - predicted], 9)
        # The baseline of a contrast then changes no permutation.
        sign = np.sign(term[np.flatnonzero(term)[0]])
        edges = np.linspace((sign * predicted).min(), (sign * predicted).max(), _N_STRATA + 1)[1:-1]
        return cls(np.digitize(sign * predicted + 1e-8, edges), sign * term, nuisance)

    def means(self, values: Floats) -> Floats:
        """Return for each sample the mean of its stratum."""
        return (np.bincount(self.labels, values) / np.bincount(self.labels).clip(1))[self.labels]

    def merged(self) -> Self:
        """Return one stratum, in which to permute the strata's means."""
        return type(self)(np.zeros_like(self.labels), np.round(self.means(self.term), 9), self.nuisance)

    def orders(self, uniform: Floats) -> Ints:
        """Turn runs x samples of random numbers into orders within the strata that stay balanced on the covariates.

        The term's values are dealt out by the ranks of normal noise from which the covariates were removed, as they
        were from the term. So where a covariate marks pairs, each keeps one case and one control.
        """
        noise = special.ndtri(uniform.clip(1e-300))
        noise -= noise @ self.nuisance.T @ self.nuisance
        orders = np.empty(uniform.shape, np.int64)
        orders[:, np.lexsort((self.term, self.labels))] = np.lexsort((noise, np.broadcast_to(self.labels, noise.shape)))
        return orders
