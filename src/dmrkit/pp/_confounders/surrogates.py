"""Surrogate variables: the residuals' leading components, and how far each lies along the tested terms.

The residuals cannot show that second part. Leek and Storey 2008 (doi 10.1073/pnas.0808709105) get it by decomposing the
probes again, weighted against those that look associated. But the probes of a confounded batch do look associated, so
part of it is never removed. The default gets it by robust regression (Wang et al. 2017, doi 10.1214/16-AOS1511).
Any such estimate adds false hits to a small study, so it is made only if the tested terms show in the data as a whole.
If they do not, they distort the plain principal components little, and those are used.

Known batches and the components of control probes enter the model first, and the hidden variables are sought beside
them. :mod:`.ties` says when those cannot be told from the biology of the tested terms.

Components are eigenvectors of a samples x samples matrix, so the probes are only ever needed in sums.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy import linalg, special, stats

from dmrkit._inference.null import TIE
from dmrkit._inference.permutations import sample_orders
from dmrkit._kernels.basis import DF, N_ESTIMABLE, Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._kernels.residuals import weighted_residuals
from dmrkit.pp._confounders.huber import huber
from dmrkit.pp._confounders.lfdr import local_fdr
from dmrkit.pp._confounders.ties import Frame, adjusted_for, sharp_groups

type Tied = Literal["remove", "keep"]

_N_ROUNDS = 5
_N_PERMS, _MARKED = 499, 0.01
_ROUNDING, _SINGLE_ROUNDING = 1e-10, 1e-6
_FDR, _FEWEST_HITS = 0.05, 10
_CLOSE_TIE, _NEARLY_ALL = 1 / 3, 0.8
_SURELY_TIED, _MAYBE_TIED = 1e-4, 0.05
UNRELATED = "components of the unassociated probes"


class Chunks(Protocol):
    """The M-values of all probes, in chunks of probes x samples that ``work`` may overwrite."""

    def __len__(self) -> int:
        """Return the number of probes."""

    def each(self, work: Callable[[Floats], Floats]) -> Floats:
        """Join the rows that ``work`` gives for each chunk."""

    def some(self, work: Callable[[Floats], Floats]) -> Floats:
        """Do the same for a sample of the probes, of bounded size."""

    def total(self, work: Callable[[Floats, Floats], Floats], weights: Floats) -> Floats:
        """Add up what ``work`` gives for each chunk and its weights. Chunks of weight zero may be left out."""


class Surrogates(NamedTuple):
    """The hidden variables, and what adjusting for them does."""

    variables: Floats
    """Orthonormal samples x variables."""
    method: str
    in_doubt: bool
    """Whether they remove most of the signal, and nothing shows that they are anything but that biology."""


def loses_most(before: int, after: int) -> bool:
    """Say whether there were hits to speak of, and most of them are gone."""
    return before >= _FEWEST_HITS and 2 * after < before


def count_factors(eigenvalues: Floats, n_probes: int, df: int) -> int:
    """Return how many of the residuals' ascending eigenvalues lie beyond those of noise.

    The Marchenko-Pastur edge holds for independent probes of one variance. Real ones spread the noise further, to both
    sides, so its singular values may also reach as far above their median as they do below it.
    """
    singular = np.sqrt(eigenvalues[-min(df, n_probes) :].clip(_ROUNDING * eigenvalues[-1]))
    edge = np.sqrt(np.sum(singular**2) / df) * (1 + np.sqrt(df / n_probes))
    return int(np.count_nonzero(singular > max(edge, 2 * np.median(singular) - singular[0])))


def _leading(gram: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues, in descending order, and their vectors."""
    values, vectors = linalg.eigh(gram, subset_by_index=(len(gram) - k, len(gram) - 1))
    return values[::-1], vectors[:, ::-1]


def _without(gram: Floats, q: Floats) -> Floats:
    """Return the Gram matrix of the residuals on the orthonormal rows of ``q``."""
    half = gram - q.T @ (q @ gram)
    return half - half @ q.T @ q


def _leaves_a_mark(model: Model, gram: Floats, seed: int) -> bool:
    """Say whether the probes vary more along the tested terms than along nearly all permutations of them.

    The measure is the inverse of ``gram``, in which the few large components count for little.
    """
    precision = linalg.inv(gram + np.trace(gram) / len(gram) * np.eye(len(gram)))
    nuisance, tested = np.vsplit(model.columns, [-model.n_tested])

    def quietness(columns: Floats) -> float:
        q = complete_basis(model._replace(columns=np.vstack([nuisance, columns]))).q[-model.n_tested :]
        return float(np.vdot(q @ precision, q)) if q.any(axis=1).all() else np.inf

    null = [quietness(tested[:, order]) for order in sample_orders(model, _N_PERMS, seed).each]
    return bool(np.mean(np.array(null) < TIE * quietness(tested)) < _MARKED)


def _f_tail(explained: Floats, n_terms: int, left: Floats, df: int) -> Floats:
    """Return the p-values of an F test; NaN for a constant probe."""
    with np.errstate(invalid="ignore"):
        return special.betainc(df / 2, n_terms / 2, left / (left + explained))


def _are_hits(p_values: Floats) -> Bools:
    return np.asarray(stats.false_discovery_control(np.nan_to_num(p_values, nan=1.0)) < _FDR)


def _frame(model: Model) -> Frame:
    basis = complete_basis(model)
    q = basis.q[basis.q.any(axis=1)]
    return Frame(q[: -model.n_tested], q[-model.n_tested :], int(basis.counts[DF]))


class _Study:
    """A model, and the sums over its centred probes."""

    def __init__(self, model: Model, probes: Chunks) -> None:
        self.model, self.probes, self.frame = model, probes, _frame(model)
        self.nuisance, self.tested, self.df = self.frame
        self._means = model._replace(columns=model.columns[:1], n_tested=0)

    def gram(self, weights: Floats, dtype: type[np.floating] = np.float64) -> Floats:
        """Return the samples' inner products."""

        def product(values: Floats, weights: Floats) -> Floats:
            centred = np.empty(values.shape, dtype)
            weighted_residuals(self._means, values, weights, centred)
            return np.asarray(centred.T @ centred, np.float64)

        return self.probes.total(product, weights)

    def _fit(self, values: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients on orthonormal columns beside the nuisance terms, and the residual sum of squares."""
        weighted_residuals(self._means, values, np.ones(len(values)), values)
        coefficients, total = values @ np.c_[self.nuisance.T, directions], np.vecdot(values, values)
        left = total - np.vecdot(coefficients, coefficients)
        return coefficients[:, len(self.nuisance) :], np.where(left > _ROUNDING * total, left, 0)

    def regressed(self, components: Floats) -> Floats:
        """Add the part along the tested terms that most probes' effects point to.

        A confounder shifts probes in proportion to their loadings on it, and real effects are outliers from that.
        """

        def standardised(values: Floats) -> Floats:
            coefficients, left = self._fit(values, np.c_[components, self.tested.T])
            return coefficients[left > 0] / np.sqrt(left[left > 0, None])

        loadings, effects = np.hsplit(self.probes.some(standardised), [components.shape[1]])
        slopes = np.array([huber(loadings, effect) for effect in effects.T])
        return np.linalg.qr(components + self.tested.T @ slopes)[0]

    def unrelated(self, k: int) -> Floats:
        """Return up to ``k`` components of the probes that are no hits.

        One that may follow the tested terms by chance is left out only if hits are lost, and none is made orthogonal.
        Either leaves a chance imbalance in the estimates while the errors shrink, which adds false hits.
        """

        def p_values(values: Floats) -> Floats:
            coefficients, left = self._fit(values, self.tested.T)
            return _f_tail(np.vecdot(coefficients, coefficients), len(self.tested), left, self.df)

        gram = self.gram(np.where(_are_hits(self.probes.each(p_values)), 0.0, 1.0))
        values, vectors = _leading(_without(gram, self.nuisance), k)
        vectors = vectors[:, (values > _ROUNDING * np.trace(gram)) & (self.frame.p_values(vectors) > _SURELY_TIED)]
        crude, left = self.hits(self.frame, _frame(adjusted_for(self.model, vectors)))
        return vectors[:, self.frame.p_values(vectors) > _MAYBE_TIED] if left < _NEARLY_ALL * crude else vectors

    def hits(self, *frames: Frame) -> list[int]:
        """Count the probes that an F test finds in each of some models that add to this one."""
        directions = [np.vstack([frame.nuisance[len(self.nuisance) :], frame.tested]).T for frame in frames]
        ends, n_tested = np.cumsum([part.shape[1] for part in directions]), len(self.tested)

        def p_values(values: Floats) -> Floats:
            weighted_residuals(self._means, values, np.ones(len(values)), values)
            shared, *own = np.hsplit(
                (values @ np.hstack([self.nuisance.T, *directions])) ** 2, len(self.nuisance) + np.r_[0, ends[:-1]]
            )
            total = np.vecdot(values, values)
            left = total - shared.sum(axis=1)
            tails = [
                _f_tail(part[:, -n_tested:].sum(axis=1), n_tested, (left - part.sum(axis=1)).clip(0), frame.df)
                for part, frame in zip(own, frames, strict=True)
            ]
            return np.column_stack(tails)[left > _ROUNDING * total]

        return [int(count) for count in _are_hits(self.probes.some(p_values)).sum(axis=0)]

    def reweighted(self, variables: Floats) -> Floats:
        """Decompose the probes, weighted by their probability of following ``variables`` and not the tested terms."""
        k, n_tested = variables.shape[1], len(self.tested)
        directions = np.linalg.qr(np.c_[self.nuisance.T, variables, self.tested.T])[0][:, len(self.nuisance) :]

        def squares(values: Floats) -> Floats:
            coefficients, left = self._fit(values, directions)
            return np.c_[np.add.reduceat(coefficients**2, [0, k], axis=1), left]

        hidden, tested, left = self.probes.each(squares).T
        follows = 1 - local_fdr(_f_tail(hidden, k, tested + left, self.df + n_tested - k))
        weights = np.nan_to_num(follows * local_fdr(_f_tail(tested, n_tested, left, self.df - k)))
        # The weights are rough, and single precision halves the largest cost.
        values, vectors = _leading(self.gram(weights, np.float32), k)
        if values[-1] <= _SINGLE_ROUNDING * values[0]:
            raise ValueError(
                f"Too few of the {len(left):,} probes keep any weight for {k} surrogate variables. Lower n_sv, or use "
                "inference='calibrated'."
            )
        return vectors


def new_columns(model: Model, columns: Floats) -> Bools:
    """Say which technical columns add to the model. Raise if they leave nothing to test."""
    basis = complete_basis(adjusted_for(model, columns))
    if basis.counts[N_ESTIMABLE] < model.n_tested or basis.counts[DF] < 1:
        raise ValueError(
            "The batches or control probes account for all of the tested variable, as when each batch holds one group, "
            "or leave no degrees of freedom. No adjustment can then tell their effects from the variable's."
        )
    return np.asarray(basis.q[len(model.columns) - model.n_tested : -model.n_tested].any(axis=1))


def control_components(model: Model, probes: Chunks, controls: Bools) -> Floats:
    """Return those principal components of the control probes that stand out from their noise, as RUV-2 does."""
    study = _Study(model, probes)
    eigenvalues, vectors = linalg.eigh(_without(study.gram(controls.astype(float)), study.nuisance), driver="evd")
    if eigenvalues[-1] <= 0:
        raise ValueError("The control probes do not vary between the samples, so they show nothing.")
    return _signed(vectors[:, ::-1][:, : count_factors(eigenvalues, int(controls.sum()), study.df + model.n_tested)])


def consequences(model: Model, probes: Chunks, columns: Floats) -> tuple[float, int, int]:
    """Return the share of the tested terms that ``columns`` explain, and the hits without and with them."""
    study, adjusted = _Study(model, probes), _frame(adjusted_for(model, columns))
    crude, left = study.hits(study.frame, adjusted)
    return study.frame.overlap(adjusted.nuisance[len(study.nuisance) :].T), crude, left


def _signed(variables: Floats) -> Floats:
    return np.asarray(variables * np.sign(variables[np.abs(variables).argmax(axis=0), np.arange(variables.shape[1])]))


def _in_doubt(study: _Study, variables: Floats) -> bool:
    """Say whether, beyond any sharp groups, the variables are closely tied to the tested terms and take most hits."""
    if study.frame.tie(variables) <= _CLOSE_TIE:
        return False
    model = study.model
    grouped = _frame(adjusted_for(model, sharp_groups(model, study.frame, variables)))
    return grouped.tie(variables) > _CLOSE_TIE and loses_most(
        *study.hits(grouped, _frame(adjusted_for(model, variables)))
    )


def surrogates(
    model: Model,
    probes: Chunks,
    n_sv: int | None,
    *,
    calibrated: bool,
    seed: int,
    tied: Tied | None = None,
    informed: bool = False,
) -> Surrogates:
    """Return ``n_sv`` variables, or as many as stand out from the noise.

    ``informed`` says that the model has what is known to be technical, so that variables in doubt count as biology.
    """
    study = _Study(model, probes)
    gram = study.gram(np.ones(len(probes)))
    eigenvalues, vectors = linalg.eigh(_without(gram, np.vstack([study.nuisance, study.tested])), driver="evd")
    rank = np.count_nonzero(eigenvalues > _ROUNDING * np.trace(gram))
    k = count_factors(eigenvalues, len(probes), study.df) if n_sv is None and rank else n_sv or 0
    if k >= rank:
        raise ValueError(
            f"After the model, {len(probes):,} probes vary in only {rank} directions ({study.df} residual degrees of "
            f"freedom), so {k} surrogate variables would leave nothing to test. Lower n_sv, or use more data."
        )
    variables, method, reduced = vectors[:, ::-1][:, :k], "none", _without(gram, study.nuisance)
    if k and not calibrated:
        method = "reweighting"
        for _ in range(_N_ROUNDS):
            variables = study.reweighted(variables)
    elif k and tied == "keep":
        method, variables = UNRELATED, study.unrelated(k)
    elif k and _leaves_a_mark(model, reduced, seed):
        method, variables = "robust regression", study.regressed(variables)
    elif k:
        method, variables = "principal components", _leading(reduced, k)[1]
    in_doubt = tied is None and method == "robust regression" and _in_doubt(study, variables)
    if in_doubt and informed:
        return Surrogates(_signed(study.unrelated(k)), UNRELATED, in_doubt=False)
    return Surrogates(_signed(variables), method, in_doubt)
