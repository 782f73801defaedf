"""Many exposures against all probes: one pass finds the pairs that are worth a test, and each is then tested.

The statistic of a pair is that of ``ewas``. Its null distribution need not be, because permuting all probes for each of
a hundred exposures would take a hundred times as long as ``ewas``, and most exposures have no hit.

1. Each exposure gets a first null distribution, from a few permutations of the study's sample of probes.
2. The screen sets aside the pairs that are far from significant. The others are judged by that distribution.
3. It shows the far tail only roughly, which would cost hits. So an exposure that may have any is permuted on all
   probes, just as ``ewas`` does it, and gets the same p-values.
4. The permutations of different exposures are unrelated, and so give no error rate for all of them together. The
   p-values of all pairs' weighted statistics, which have the hypothesis weights of ``ewas``, are corrected by
   Bonferroni's rule, or by Benjamini and Hochberg's with each exposure's share of true nulls.

As published, there are no permutations, and the p-values are those of least squares.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.study import Study, prepare, values_for
from dmrkit._core.chunks import threads
from dmrkit._core.container import Data, placed_var
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design, Level
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._inference import tails
from dmrkit._inference.calibrate import enough_permutations
from dmrkit._inference.engine import Engine
from dmrkit._inference.hypothesis_weights import HypothesisWeights
from dmrkit._inference.linear import least_squares, statistic, with_finite_t
from dmrkit._inference.null import Null
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.hypothesis_weights import weighted_z
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._tuning import exposures as tuning
from dmrkit._utils.checks import check_between, check_unique
from dmrkit._utils.log import logger, progress, quietly
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import found_among
from dmrkit.tl._epidemiology.screen import FullTests, Screen

# Every pair with a false discovery rate below this is listed, whatever its p-value.
_LISTED_FDR = 0.2


class _Exposure(NamedTuple):
    """What the tests of one exposure need. It holds no values, since all exposures wait for the screen at once."""

    design: Design
    model: Model
    """The design's model, with any correlation within subjects."""
    n_testable: int
    """About how many probes can be tested."""
    engine: Engine | None = None
    null: Null | None = None
    """What the engine's permutations showed. As published, there is neither."""
    weighted_null: Null | None = None
    """The same with hypothesis weights."""
    rule: HypothesisWeights | None = None

    @property
    def null_share(self) -> float:
        """The share of true nulls."""
        return 1.0 if self.weighted_null is None else float(self.weighted_null.null_shares[0])

    def weights(self, chunk: Chunk) -> Floats:
        """Return the hypothesis weights of some probes."""
        return np.ones(len(chunk.columns)) if self.rule is None else self.rule.of(chunk.betas)


class _Fits(NamedTuple):
    """One exposure against some probes."""

    fit: LinearFit
    z: Floats | None
    """The size of the engine's statistic, if there is an engine."""
    weights: Floats
    effects: ProbeEffects


class _Learnt(NamedTuple):
    """What the permutations of some probes show."""

    plain: Statistics
    weighted: Statistics

    @classmethod
    def of(cls, scores: Scores, weights: Floats) -> Self:
        return cls._make(scores.test_with_weights(np.array([np.ones(len(weights)), weights])))

    @property
    def log_p(self) -> Floats:
        """Each probe's smaller log p-value: of its own statistic, or of the weighted one."""
        return np.asarray(np.minimum(*(each.null.p_values(each.observed, "fdr_bh").log_p for each in self)))


def _design_of(base: Study, exposure: str) -> Design:
    """Return the design of one exposure and the covariates, on the samples that have them."""
    question = replace(base.question, variable=exposure)
    try:
        return prepare(base.source, question, base.procedure, needs_coordinates=False).design
    except ValueError as error:
        raise ValueError(f"For the exposure {exposure!r}: {error}") from error


def _with_design(base: Study, design: Design) -> Study:
    """Return the study of one exposure. What it reads is freed with it."""
    study = replace(base, design=design, values=values_for(base.source, design))
    # These are the same for any design, and finding them takes a pass over all probe ids.
    study.sampled_columns = base.sampled_columns
    return study


def _log_p(null: Null | None, n_terms: int, fit: LinearFit, z: Floats | None) -> Floats:
    """Return the log p-values of some probes: from a null distribution, or else of least squares."""
    t_or_f = statistic(fit)
    if null is None or z is None:
        f = t_or_f if n_terms > 1 else t_or_f**2
        return tails.log_f_tail(f, n_terms, fit.df)
    # These probes were chosen for their tests, so their number says nothing of how many chances the null had.
    return null.p_values(np.where(np.isnan(t_or_f), np.nan, z), "fdr_bh", n_places=1).log_p


def _learn_from_sample(study: Study) -> tuple[_Exposure, FullTests]:
    """Learn an exposure's first null distribution from the sampled probes, and return their tests too.

    The probes that pass the screen could not show it, as they are chosen for their tests.
    """
    sample = study.probe_sample
    rule = study.hypothesis_weights
    exposure = _Exposure(study.design, study.model, sample.n_testable, rule=rule)
    if not study.calibrated:
        log_p = _log_p(None, study.model.n_tested, least_squares(study.model, sample.rows), None)
        return exposure, FullTests(sample.columns, log_p, exposure.null_share)

    engine = study.make_engine(tuning.FIRST_PERMUTATIONS)
    weights = np.ones(len(sample.rows)) if rule is None else rule.of(study.values.to_betas(sample.rows))
    learnt = _Learnt.of(Scores.of(engine, sample.rows), weights)
    exposure = exposure._replace(engine=engine, null=learnt.plain.null, weighted_null=learnt.weighted.null)
    return exposure, FullTests(sample.columns, learnt.log_p, exposure.null_share)


def _learn_from_all(study: Study, exposure: _Exposure) -> tuple[_Exposure, Floats]:
    """Learn the null distribution from all probes, just as ewas does, and return their smaller log p-values too."""
    engine = study.make_engine(enough_permutations(exposure.n_testable * exposure.model.n_tested))

    def learn(chunk: Chunk) -> _Learnt:
        return _Learnt.of(Scores.of(engine, chunk.scores), exposure.weights(chunk))

    learnt = study.map_chunks(np.arange(study.adata.n_vars), learn)
    return exposure._replace(engine=engine, null=learnt.plain.null, weighted_null=learnt.weighted.null), learnt.log_p


def _fit(study: Study, exposure: _Exposure, columns: Ints) -> _Fits:
    model = exposure.model
    engine = exposure.engine

    def fit_chunk(chunk: Chunk) -> _Fits:
        fit = least_squares(model, chunk.m_values, chunk.betas_if_any)
        if chunk.reads:
            fit = with_finite_t(fit, chunk.sds)
        z = None if engine is None else np.abs(Scores.of(engine, chunk.scores).observed.z[:, 0])
        return _Fits(fit, z, exposure.weights(chunk), own_effects(model, chunk, fit))

    return study.map_chunks(columns, fit_chunk)


def _may_have_hits(exposure: _Exposure, z: Floats, weights: Floats) -> bool:
    """Say whether ewas could find a hit among these. Far out, its p-values are no smaller than the normal tail."""
    least_log_p = tails.log_chi2_tail(z**2, exposure.model.n_tested) + np.log(exposure.null_share / weights)
    return bool((tails.adjust(least_log_p, "fdr_bh", exposure.n_testable) < tails.ALPHA).any())


def _test_exposure(study: Study, exposure: _Exposure, candidates: Ints, cut: float) -> pd.DataFrame:
    """Test the probes whose p-value may be within ``cut``, as it is or as the FDR counts it."""
    # The first probe is always taken, so that there is a table even without candidates.
    columns = np.union1d(candidates, [0])
    fit, z, weights, effects = _fit(study, exposure, columns)
    if z is not None and _may_have_hits(exposure, z, weights):
        exposure, log_p_of_all = _learn_from_all(study, exposure)
        columns = np.union1d(columns, np.flatnonzero(log_p_of_all <= np.log(cut / exposure.null_share)))
        fit, z, weights, effects = _fit(study, exposure, columns)

    table = pd.DataFrame(
        {"estimate": effects.estimate[:, 0], "se_ols": effects.error, "delta_beta": effects.delta_beta[:, 0]}
    )
    n_terms = exposure.model.n_tested
    if n_terms > 1:
        # A joint test has no single effect.
        table[:] = np.nan
    table.insert(0, "probe_id", study.adata.var_names[columns])
    weighted = None if z is None else weighted_z(z[:, None], weights)[:, 0]
    return table.assign(
        statistic=statistic(fit),
        log_p=_log_p(exposure.null, n_terms, fit, z),
        weighted_log_p=_log_p(exposure.weighted_null, n_terms, fit, weighted),
        hypothesis_weight=weights,
        null_share=exposure.null_share,
    )


def _test_pairs(base: Study, designs: dict[str, Design], max_p: float) -> tuple[pd.DataFrame, pd.Series]:
    """Test every pair that may belong in the table. Return their tests, best first, and each exposure's number."""
    learnt = {}
    sampled = []
    for name, design in progress(designs.items(), "exposures", len(designs)):
        learnt[name], tests = _learn_from_sample(_with_design(base, design))
        sampled.append(tests)

    screen = Screen.of(base, list(designs.values()))
    cut, candidates = screen.candidates(sampled, max_p, _LISTED_FDR)

    tables = {}
    n_tests = pd.Series(np.count_nonzero(screen.grades, axis=1), list(designs))
    for name, columns in progress(zip(designs, candidates, strict=True), "exposures", len(designs)):
        # Taking an exposure out frees its permutations.
        table = _test_exposure(_with_design(base, designs[name]), learnt.pop(name), columns, cut)
        tables[name] = table
        # The screen counted its candidates as tests, and some turn out to have none.
        untested = table.loc[table["log_p"].isna(), "probe_id"]
        n_tests[name] -= int(untested.isin(base.adata.var_names[columns]).sum())

    pairs = pd.concat(tables, names=["exposure"]).reset_index("exposure")
    pairs = pairs.dropna(subset="log_p").sort_values(["log_p", "probe_id"], ignore_index=True)
    return pairs.astype({"exposure": pd.CategoricalDtype(list(designs))}), n_tests


def _with_error_rates(pairs: pd.DataFrame, base: Study, correction: Correction, n_tests: pd.Series) -> pd.DataFrame:
    """Replace the pairs' log p-values by their p-values and error rates, given each exposure's number of tests."""
    log_p = pairs["log_p"].to_numpy()
    n_pairs = int(n_tests.sum())
    fwer = tails.adjust(pairs["weighted_log_p"].to_numpy(), "bonferroni", n_pairs)
    for_fdr = (pairs["weighted_log_p"] + np.log(pairs["null_share"])).to_numpy()
    fdr = tails.adjust(for_fdr, "fdr_bh", n_pairs)
    if base.calibrated:
        # An exposure is also read alone, so it may not gain hits from the others' many true ones.
        for name, rows in pairs.groupby("exposure", observed=True).indices.items():
            fdr[rows] = np.maximum(fdr[rows], tails.adjust(for_fdr[rows], "fdr_bh", n_tests[name]))

    p = np.exp(log_p)
    p_values = PValues(log_p, np.maximum(fwer, p), np.maximum(fdr, p), correction, n_pairs)
    return pairs.drop(columns=["log_p", "weighted_log_p"]).assign(**p_values.columns)


def _summarise(designs: dict[str, Design], pairs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each exposure."""
    names = list(designs)
    hits = pairs[pairs["padj"] < tails.ALPHA]
    columns = {
        "contrast": [design.contrast for design in designs.values()],
        "n_samples": [len(design.rows) for design in designs.values()],
        "n_hits": hits["exposure"].value_counts()[names].to_numpy(),
    }
    return pd.DataFrame(columns, index=names)


def exposures(
    data: Data,
    variables: Sequence[str],
    *,
    covariates: Names = (),
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    max_p: float = 0.001,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "exposures",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test many exposures against every probe, with one correction for all the pairs.

    Each exposure has a model of its own, with the covariates, on the samples that have it. The levels of a factor are
    tested jointly. A quick screen sets aside the pairs of an exposure and a probe that are far from significant. By
    default the others get the statistic of :func:`ewas`, and an exposure that has hits there gets just the same
    p-values. Those of any other exposure may come from fewer permutations, of a sample of the probes.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variables
        The ``obs`` columns or formulas to test, one at a time.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for those of least squares.
    correction
        ``"fdr_bh"`` or ``"bonferroni"``: which error rate ``padj`` is. Both count all exposures and all probes.
    max_p
        Pairs are listed up to this p-value, and beyond it for as long as their ``fdr`` is at most 0.2, so it costs no
        hit. An ``fdr`` above 0.2 is an upper bound. 1 lists every pair.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]``: ``params``; ``n_tests``; ``pairs``, best first,
    with ``exposure``, ``probe_id``, ``estimate`` in M-values, ``se_ols``, ``delta_beta``, ``statistic``, ``pvalue``,
    ``padj``, ``fwer``, ``fdr``, and the ``hypothesis_weight`` and ``null_share`` behind those; and ``exposures``, with
    each one's ``contrast``, ``n_samples`` and ``n_hits``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.exposures(adata, ["group", "age"], covariates=["sex"])
    >>> adata.uns["exposures"]["exposures"][["contrast", "n_samples"]]
                         contrast  n_samples
    group  group: case vs control         60
    age           per unit of age         60
    >>> adata.uns["exposures"]["pairs"]["exposure"].iloc[0]  # of the most significant pair
    'group'
    """
    check_between("max_p", max_p, 1e-100, 1)
    names = as_list(variables)
    check_unique(pd.Index(names), "The exposures")
    if not names:
        raise ValueError("Name at least one exposure.")
    source = Source("exposures", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable=(), covariates=covariates, subject=subject, comparison=comparison)
    procedure = Procedure(inference, correction, rng=rng)

    # Each design would repeat the same warnings.
    with quietly():
        base = prepare(source, question, procedure, needs_coordinates=False, needs_variable=False)
        designs = {name: _design_of(base, name) for name in names}

    # Each exposure's products are small, and BLAS's own threads would only wait for each other.
    with threads(n_jobs):
        pairs, of_exposures = _test_pairs(base, designs, max_p)

    pairs = _with_error_rates(pairs, base, correction, of_exposures)
    n_tests = int(of_exposures.sum())
    pairs = pairs[(pairs["pvalue"] <= max_p) | (pairs["fdr"] <= _LISTED_FDR)]
    pairs = pairs.join(placed_var(source.adata).filter(COLUMNS), on="probe_id")
    logger.info("exposures: %d tested: %s.", len(names), found_among(pairs["padj"], "pairs", correction, n_tests))

    details = {"pairs": pairs, "exposures": _summarise(designs, pairs), "n_tests": n_tests}
    options = {
        **source.params,
        "variables": variables,
        "max_p": max_p,
        "covariates": covariates,
        "subject": subject,
        "comparison": comparison,
        "inference": inference,
        "correction": correction,
        "rng": procedure.seed,
        "scale": base.values.scale,
    }
    return output.store(Result(details=details), options)
