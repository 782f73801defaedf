"""Surrogate variables: the residuals' leading components, and how far each lies along the tested terms.

The residuals cannot show that second part. Leek and Storey 2008 (doi:10.1073/pnas.0808709105) get it by decomposing the
probes again, weighted against those that look associated. But the probes of a confounded batch do look associated, so
part of it is never removed. The default gets it by robust regression (Wang et al. 2017, doi 10.1214/16-AOS1511).
Any such estimate adds false hits to a small study, so it is made only if the tested terms show in the data as a whole.
If they do not, they distort the plain principal components little, and those are used.

Known batches and the components of control probes enter the model first, and the hidden variables are sought beside
them. :mod:`.ties` says when those cannot be told from the biology of the tested terms.

Components are eigenvectors of a samples x samples matrix, so the probes are only ever needed in sums.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg

from dmrkit._inference.null import TIE
from dmrkit._inference.permutations import sample_orders
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats
from dmrkit._tuning import confounders as tuning
from dmrkit.pp._confounders.components import (
    ROUNDING,
    all_components,
    count_above_noise,
    leading_components,
    residual_gram,
    with_fixed_signs,
)
from dmrkit.pp._confounders.frames import Frame, adjusted_for
from dmrkit.pp._confounders.huber import huber
from dmrkit.pp._confounders.lfdr import local_fdr
from dmrkit.pp._confounders.probes import CentredProbes, are_hits, count_hits, f_test, regress
from dmrkit.pp._confounders.ties import may_be_biology

type Tied = Literal["remove", "keep"]

UNRELATED = "components of the unassociated probes"
"""The method that leaves the tied variation in the data."""

# The number of iterations of IRW-SVA in the sva package.
_N_REWEIGHTINGS = 5
_SINGLE_PRECISION_ROUNDING = 1e-6


class Surrogates(NamedTuple):
    """The hidden variables, and how they were estimated."""

    variables: Floats
    """Orthonormal samples x variables."""
    method: str
    in_doubt: bool = False
    """Whether they remove most of the signal, and nothing shows that they are anything but that biology."""


def _residual_components(frame: Frame, gram: Floats, n_probes: int, n_sv: int | None) -> Floats:
    """Return ``n_sv`` principal components of the whole model's residuals, or as many as stand out from the noise."""
    eigenvalues, vectors = all_components(residual_gram(gram, frame.all_terms))
    rank = np.count_nonzero(eigenvalues > ROUNDING * np.trace(gram))
    if n_sv is None:
        n_sv = count_above_noise(eigenvalues, n_probes, frame.df) if rank else 0
    if n_sv >= rank:
        raise ValueError(
            f"After the model, {n_probes:,} probes vary in only {rank} directions ({frame.df} residual degrees of "
            f"freedom), so {n_sv} surrogate variables would leave nothing to test. Lower n_sv, or use more data."
        )
    return vectors[:, :n_sv]


def _tested_terms_show(model: Model, gram: Floats, seed: int) -> bool:
    """Say whether the probes vary more along the tested terms than along nearly all permutations of them.

    The measure is the precision along the terms, which is small where the probes vary much. Unlike the variance, it is
    not dominated by the few large components.
    """
    # A ridge of the mean eigenvalue makes the matrix invertible.
    mean_eigenvalue = np.trace(gram) / len(gram)
    precision = linalg.inv(gram + mean_eigenvalue * np.eye(len(gram)))
    nuisance, tested = np.vsplit(model.columns, [-model.n_tested])

    def precision_along(terms: Floats) -> float:
        with_terms = model._replace(columns=np.vstack([nuisance, terms]))
        directions = complete_basis(with_terms).q[-model.n_tested :]
        if not directions.any(axis=1).all():
            # This permutation is aliased with the covariates, so nothing can vary along it.
            return np.inf
        return float(np.vdot(directions @ precision, directions))

    observed = precision_along(tested)
    orders = sample_orders(model, tuning.N_PERMUTATIONS, seed).each
    permuted = np.array([precision_along(tested[:, order]) for order in orders])
    return bool(np.mean(permuted < TIE * observed) < tuning.SHOWS_LEVEL)


def _by_robust_regression(frame: Frame, probes: CentredProbes, components: Floats) -> Floats:
    """Add to the residuals' ``components`` the part along the tested terms that most probes' effects point to.

    A confounder shifts each probe in proportion to its loading on it, and real effects are outliers from that line.
    """
    directions = np.c_[components, frame.tested.T]

    def standardised_coefficients(values: Floats) -> Floats:
        coefficients, ss_residual = regress(values, frame, directions)
        varies = ss_residual > 0
        return coefficients[varies] / np.sqrt(ss_residual[varies, None])

    loadings, effects = np.hsplit(probes.map_sample(standardised_coefficients), [components.shape[1]])
    # Over the probes, effect = loadings @ slopes + real effect, with a row of slopes for each tested term.
    slopes = np.array([huber(loadings, effect) for effect in effects.T])
    variables, _ = np.linalg.qr(components + frame.tested.T @ slopes)
    return variables


def _of_unassociated_probes(model: Model, probes: CentredProbes, n_sv: int) -> Floats:
    """Return up to ``n_sv`` principal components of the probes that are no hits.

    One that may follow the tested terms by chance is left out only if hits are lost, and none is made orthogonal to
    those terms. Either would leave a chance imbalance in the estimates while the errors shrink, which adds false hits.
    """
    frame = Frame.of(model)

    def p_values(values: Floats) -> Floats:
        effects, ss_residual = regress(values, frame, frame.tested.T)
        return f_test(np.vecdot(effects, effects), frame.n_tested, ss_residual, frame.df)

    unassociated = ~are_hits(probes.map_all(p_values))
    gram = probes.gram(unassociated.astype(float))
    eigenvalues, components = leading_components(residual_gram(gram, frame.nuisance), n_sv)
    varies = eigenvalues > ROUNDING * np.trace(gram)
    components = components[:, varies & (frame.p_values(components) > tuning.SURELY_TIED_LEVEL)]

    hits = count_hits(probes, frame, before=frame, after=Frame.of(adjusted_for(model, components)))
    if hits.after < tuning.NEARLY_ALL_HITS * hits.before:
        return components[:, frame.p_values(components) > tuning.MAYBE_TIED_LEVEL]
    return components


def _reweighted(frame: Frame, probes: CentredProbes, variables: Floats) -> Floats:
    """Take one step of IRW-SVA: weight each probe by its probability of following only ``variables``, and decompose."""
    n_sv = variables.shape[1]
    # Sequential sums of squares: the nuisance terms, then the variables, then the tested terms.
    in_sequence, _ = np.linalg.qr(np.c_[frame.nuisance.T, variables, frame.tested.T])
    directions = in_sequence[:, len(frame.nuisance) :]

    def sums_of_squares(values: Floats) -> Floats:
        coefficients, ss_residual = regress(values, frame, directions)
        squares = coefficients**2
        return np.c_[squares[:, :n_sv].sum(axis=1), squares[:, n_sv:].sum(axis=1), ss_residual]

    ss_hidden, ss_tested, ss_residual = probes.map_all(sums_of_squares).T
    # The variables are tested in the model without the tested terms, and those terms in the model with the variables.
    p_hidden = f_test(ss_hidden, n_sv, ss_tested + ss_residual, frame.df + frame.n_tested - n_sv)
    p_tested = f_test(ss_tested, frame.n_tested, ss_residual, frame.df - n_sv)
    weights = np.nan_to_num((1 - local_fdr(p_hidden)) * local_fdr(p_tested))

    # The weights are rough, and single precision halves the largest cost.
    eigenvalues, components = leading_components(probes.gram(weights, np.float32), n_sv)
    if eigenvalues[-1] <= _SINGLE_PRECISION_ROUNDING * eigenvalues[0]:
        raise ValueError(
            f"Too few of the {len(probes):,} probes keep any weight for {n_sv} surrogate variables. Lower n_sv, or use "
            "inference='calibrated'."
        )
    return components


def surrogates(
    model: Model,
    probes: CentredProbes,
    n_sv: int | None,
    *,
    calibrated: bool,
    seed: int,
    tied: Tied | None,
    informed: bool,
) -> Surrogates:
    """Return ``n_sv`` variables, or as many as stand out from the noise.

    ``informed`` says that the model has what is known to be technical, so that variables in doubt count as biology.
    """
    frame = Frame.of(model)
    gram = probes.gram(np.ones(len(probes)))
    variables = _residual_components(frame, gram, len(probes), n_sv)
    n_sv = variables.shape[1]
    if not n_sv:
        return Surrogates(variables, "none")

    if not calibrated:
        for _ in range(_N_REWEIGHTINGS):
            variables = _reweighted(frame, probes, variables)
        return Surrogates(with_fixed_signs(variables), "reweighting")

    if tied == "keep":
        return Surrogates(with_fixed_signs(_of_unassociated_probes(model, probes, n_sv)), UNRELATED)

    reduced_gram = residual_gram(gram, frame.nuisance)
    if not _tested_terms_show(model, reduced_gram, seed):
        _, variables = leading_components(reduced_gram, n_sv)
        return Surrogates(with_fixed_signs(variables), "principal components")

    variables = _by_robust_regression(frame, probes, variables)
    in_doubt = tied is None and may_be_biology(model, probes, variables)
    if in_doubt and informed:
        return Surrogates(with_fixed_signs(_of_unassociated_probes(model, probes, n_sv)), UNRELATED)
    return Surrogates(with_fixed_signs(variables), "robust regression", in_doubt)
