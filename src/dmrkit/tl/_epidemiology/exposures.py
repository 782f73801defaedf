"""Many exposures against all probes: one pass finds the pairs that are worth a test, and each is then tested."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.call import OnValues, Tool
from dmrkit._core.chunks import threads
from dmrkit._core.container import Data, Samples, placed_var
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._inference import tails
from dmrkit._inference.linear import least_squares, statistic, with_finite_t
from dmrkit._inference.null import Null
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scheme import enough_permutations
from dmrkit._inference.scores import Scores
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._methods.shared.fitted import Fitted
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._utils.checks import check_between, check_unique
from dmrkit._utils.log import logger, progress, quietly
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit._utils.text import found_among
from dmrkit.tl._epidemiology.screen import FullTests, Screen

_STAND_IN = "\N{INVISIBLE SEPARATOR}"
_FIRST_PERMUTATIONS = 63
# Every pair with a false discovery rate below this is listed, whatever its p-value.
_LISTED_FDR = 0.2


class _WithStandIn(Samples):
    """Has one more variable, which every sample has and which varies within and between subjects."""

    def has_column(self, name: str) -> bool:
        return name == _STAND_IN or super().has_column(name)

    def column(self, name: str) -> pd.Series:
        if name != _STAND_IN:
            return super().column(name)
        names = self.adata.obs_names
        return pd.Series(np.random.default_rng(0).random(len(names)), names.sort_values(), name=name)[names]


class _Tested(NamedTuple):
    fit: LinearFit
    z: Floats | None
    effects: ProbeEffects


@dataclass
class _One(Fitted):
    """One exposure's own samples and model."""

    name = "exposures"
    needs_coordinates = False
    _: KW_ONLY
    inference: Inference = "calibrated"
    rng: int = 0

    @property
    def calibrated(self) -> bool:
        return self.inference == "calibrated"

    @property
    def samples(self) -> Samples:
        return _WithStandIn(self.data, self.adata)

    def learn_null(self) -> FullTests:
        """Learn the null distribution from the sampled probes, and return their tests.

        The probes that pass the screen could not show it, as they are chosen for their tests.
        """
        self._engine: Resampling | None = None
        self._null: Null | None = None
        z = None
        if self.calibrated:
            self._engine = self.make_engine(_FIRST_PERMUTATIONS, self.rng)
            z, self._null = Scores.of(self._engine, self.sample).test_each()
        log_p = self._log_p(least_squares(self.model, self.sample), z)
        columns, _, self._n_testable = self.probe_sample
        # All exposures wait for the screen at once, and these would fill the memory.
        del self.probe_sample, self.values
        return FullTests(columns, log_p)

    def _learn_whole_null(self) -> Floats:
        """Learn the null distribution from all probes, just as ewas does, and return their log p-values."""
        n_perms = enough_permutations(self._n_testable * self.model.n_tested)
        self._engine = engine = self.make_engine(n_perms, self.rng)
        columns = np.arange(self.adata.n_vars)
        z, self._null = self.map_chunks(columns, lambda chunk: Scores.of(engine, chunk.scores).test_each())
        return self._null.p_values(z, "fdr_bh").log_p

    def _log_p(self, fit: LinearFit, z: Floats | None) -> Floats:
        t = statistic(fit)
        if self._null is None or z is None:
            n_terms = self.model.n_tested
            return tails.log_f_tail(t if n_terms > 1 else t**2, n_terms, fit.df)
        return self._null.p_values(np.where(np.isnan(t), np.nan, z), "fdr_bh", 1).log_p

    def _fit(self, columns: Ints) -> _Tested:
        engine = self._engine

        def work(chunk: Chunk) -> _Tested:
            fit = least_squares(self.model, chunk.m_values, chunk.betas_if_any)
            if chunk.reads:
                fit = with_finite_t(fit, chunk.sds)
            z = np.abs(Scores.of(engine, chunk.scores).observed.z[:, 0]) if engine else None
            return _Tested(fit, z, own_effects(self.model, chunk, fit))

        return self.map_chunks(columns, work)

    def _may_have_hits(self, z: Floats) -> bool:
        """Say whether ewas could find a hit among these. Far out, its p-values are no smaller than the normal tail."""
        least_log_p = tails.log_chi2_tail(z**2, self.model.n_tested)
        return bool((tails.adjust(least_log_p, "fdr_bh", self._n_testable) < tails.ALPHA).any())

    def test(self, candidates: Ints, cut: float) -> pd.DataFrame:
        """Test the probes whose p-value may be within ``cut``."""
        # The first probe is always taken, so that there is a table even without candidates.
        columns = np.union1d(candidates, [0])
        tested = self._fit(columns)
        if tested.z is not None and self._may_have_hits(tested.z):
            # A sample of probes shows the far tail only roughly, which would cost hits.
            columns = np.union1d(columns, np.flatnonzero(self._learn_whole_null() <= np.log(cut)))
            tested = self._fit(columns)
        fit, z, effects = tested
        table = pd.DataFrame(
            {"estimate": effects.estimate[:, 0], "se_ols": effects.error, "delta_beta": effects.delta_beta[:, 0]}
        )
        if self.model.n_tested > 1:
            # A joint test has no single effect.
            table[:] = np.nan
        return table.assign(statistic=statistic(fit), log_p=self._log_p(fit, z), probe_id=self.adata.var_names[columns])


@dataclass
class Exposures(OnValues, Tool):
    """To be removed."""

    name = "exposures"
    variables: Sequence[str]
    _: KW_ONLY
    key_added: str = "exposures"
    covariates: Names = ()
    subject: str | None = None
    comparison: Level | None = None
    inference: Inference = "calibrated"
    correction: tails.Correction = "fdr_bh"
    max_p: float = 0.001
    rng: Seed = 0

    def _call(self, variable: str, seed: int) -> _One:
        names = ("covariates", "subject", "comparison", "inference", "layer", "scale", "mod", "n_jobs")
        shared: dict[str, Any] = {name: getattr(self, name) for name in names}
        call = _One(self.data, variable, rng=seed, **shared)
        try:
            with quietly():
                _ = call.design
        except ValueError as error:
            raise ValueError(f"For the exposure {variable!r}: {error}" if variable != _STAND_IN else error) from error
        return call

    def _test_pairs(self, calls: dict[str, _One], base: _One) -> tuple[pd.DataFrame, int]:
        """Test every pair that may belong in the table. Return their tests, and the number of all pairs."""
        sampled = []
        for call in progress(calls.values(), "exposures", len(calls)):
            call.sampled_columns = base.sampled_columns
            sampled.append(call.learn_null())
        screen = Screen.of(base, [call.design for call in calls.values()])
        cut, candidates = screen.candidates(sampled, self.max_p, _LISTED_FDR)

        tables = {}
        n_failed = 0
        for name, columns in progress(zip(list(calls), candidates, strict=True), "exposures", len(calls)):
            # What a call has read is freed with it.
            tables[name] = table = calls.pop(name).test(columns, cut)
            failed = table.loc[table["log_p"].isna(), "probe_id"]
            n_failed += int(failed.isin(self.adata.var_names[columns]).sum())
        pairs = pd.concat(tables, names=["exposure"]).reset_index("exposure")
        n_tests = screen.n_pairs - n_failed
        return pairs.dropna(subset="log_p").sort_values(["log_p", "probe_id"], ignore_index=True), n_tests

    def compute(self) -> Result:
        check_inference(self.inference, self.correction)
        check_between("max_p", self.max_p, 1e-100, 1)
        check_unique(pd.Index(names := as_list(self.variables)), "The exposures")
        if not names:
            raise ValueError("Name at least one exposure.")
        seed = as_seed(self.rng)
        base = self._call(_STAND_IN, seed)
        calls = {name: self._call(name, seed) for name in names}
        summary = pd.DataFrame({"contrast": [call.design.contrast for call in calls.values()]}, names)
        summary["n_samples"] = [len(call.design.rows) for call in calls.values()]
        # Each exposure's products are small, and BLAS's own threads would only wait for each other.
        with threads(self.n_jobs):
            pairs, n_tests = self._test_pairs(calls, base)
        p_values = tails.corrected(pairs.pop("log_p").to_numpy(copy=True), self.correction, n_tests)
        pairs.insert(1, "probe_id", pairs.pop("probe_id"))
        pairs = pairs.assign(**p_values.columns).astype({"exposure": pd.CategoricalDtype(names)})
        pairs = pairs[(pairs["pvalue"] <= self.max_p) | (pairs["fdr"] <= _LISTED_FDR)]
        pairs = pairs.join(placed_var(self.adata).filter(COLUMNS), on="probe_id")
        summary["n_hits"] = pairs["exposure"][pairs["padj"] < tails.ALPHA].value_counts()[names].to_numpy()
        logger.info(
            "exposures: %d tested: %s.", len(names), found_among(pairs["padj"], "pairs", self.correction, n_tests)
        )
        self.params |= {"rng": seed, "scale": base.values.scale}
        return Result(details={"pairs": pairs, "exposures": summary, "n_tests": n_tests})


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
    tested jointly. A quick screen sets aside the pairs of an exposure and a probe that are far from significant. The
    others are tested as in :func:`ewas`, and an exposure that has hits there gets just the same p-values.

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
    ``padj``, ``fwer`` and ``fdr``; and ``exposures``, with each one's ``contrast``, ``n_samples`` and ``n_hits``.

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
    return Exposures(**locals()).run()
