"""The table of probes that a consortium's plan asks of a cohort."""

from dataclasses import dataclass
from os import PathLike
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.levels import group_members, sample_betas
from dmrkit._core.container import Data, build_of, placed_var
from dmrkit._core.params import Scale
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._inference import tails
from dmrkit._inference.analytic import agreeing_errors
from dmrkit._inference.linear import least_squares, with_finite_t
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.scheme import enough_permutations
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._methods.shared.fitted import Fitted
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit.io._summaries import KEY, SHARED_PARAMS, check_table_path, probe_tests, without_samples, write_table
from dmrkit.tl._cohorts.disclosure import Groups, Verdict, without_genotypes


class _Described(NamedTuple):
    fit: LinearFit
    effects: ProbeEffects
    moments: Floats
    """Probes x (count, mean, SD) x (all samples, then each group)."""
    strengths: Strengths | None
    verdict: Verdict


def _moments(betas: Floats, depth: Floats | None, members: Floats) -> Floats:
    seen, centre = ~np.isnan(betas), np.nan_to_num(np.fmax.reduce(betas, axis=1, keepdims=True))
    away, count = np.where(seen, betas - centre, 0.0), seen @ members
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = away @ members / count
        sd = np.sqrt((away**2 @ members - count * mean**2).clip(0) / np.where(count > 1, count - 1, np.nan))
        if depth is not None:
            # As in every table of counts, and as the effect has it, a mean is that of the reads.
            reads = np.where(seen, depth, 0.0)
            mean = away * reads @ members / (reads @ members)
    return np.stack([count, centre + mean, sd], axis=1)


def _withhold(moments: Floats, verdict: Verdict) -> None:
    """Blank the means and SDs that may not be shared."""
    means, sds = moments[:, 1], moments[:, 2]
    means[~verdict.test] = np.nan
    means[~verdict.unadjusted, 1:] = np.nan
    sds[~verdict.unadjusted] = np.nan
    if n_withheld := np.sum(~verdict.test):
        logger.info("%d probes have values for too few people, and are shared without results.", n_withheld)
    if n_bare := np.sum(verdict.test & ~verdict.unadjusted):
        logger.info("%d probes are shared without SDs or levels' means, which would show people's values.", n_bare)


@dataclass(kw_only=True)
class CohortSummary(Fitted):
    """To be removed."""

    name = "cohort_summary"
    needs_coordinates = False
    inference: Inference = "calibrated"
    effect: Literal["beta", "m"] = "beta"
    path: str | PathLike[str] | None = None

    @property
    def calibrated(self) -> bool:
        """Whether p-values have to hold their error rate."""
        return check_inference(self.inference)

    def run(self) -> AnnData:
        """Return the summary, and write it if asked to."""
        check_choice("effect", self.effect, ("beta", "m"))
        if self.path is not None:
            check_table_path(self.path)
        sizes = Groups.of(self, with_means=True)
        columns = without_genotypes(self.adata.var_names, np.arange(self.adata.n_vars))
        engine = self.make_engine(enough_permutations(self.probe_sample.n_testable), 0) if self.calibrated else None
        groups = group_members(self.design)
        groups = groups.drop(columns=sizes.too_small(groups))
        members = np.c_[np.ones(len(groups)), groups]

        def work(chunk: Chunk) -> _Described:
            on_betas = self.effect == "beta"
            values = chunk.linear_betas if on_betas else chunk.m_values
            fit = with_finite_t(least_squares(self.model, values, chunk.betas_if_any), chunk.sds)
            effects = own_effects(self.model, chunk, fit, on_betas=on_betas)
            strengths = Scores.of(engine, chunk.scores).test_each() if engine else None
            moments = _moments(*sample_betas(chunk), members)
            return _Described(fit, effects, moments, strengths, sizes.judge(chunk, fit.df))

        fit, effects, moments, strengths, verdict = self.map_chunks(columns, work)
        state = fit.status
        state[~verdict.test] = status.TOO_FEW
        _withhold(moments, verdict)
        if strengths is not None:
            state[(state == status.OK) & np.isnan(strengths.observed)] = status.NOT_ESTIMABLE
        estimate = np.where(state == status.OK, effects.estimate[:, 0], np.nan)
        ols = np.where(state == status.OK, effects.error, np.nan)
        log_p = plain = tails.log_f_tail((estimate / ols) ** 2, 1, fit.df)
        error, margin = ols, tails.t_critical(fit.df.clip(1)) * ols
        if strengths is not None:
            error = agreeing_errors(estimate, ols, strengths.null.p_values(strengths.observed, "fdr_bh").log_p)
            log_p, margin = tails.log_chi2_tail((estimate / error) ** 2, 1), tails.Z_CRITICAL * error
        delta_beta = np.where(verdict.test, effects.delta_beta[:, 0], np.nan)
        tests = probe_tests(estimate, error, estimate / error, log_p, delta_beta, state)
        tests = tests.assign(ci_low=estimate - margin, ci_high=estimate + margin, se_ols=ols)
        unit = "" if self.values.scale == "linear" else "_beta"
        for suffix, (count, mean, sd) in zip(["", *groups.add_prefix("_")], moments.T, strict=True):
            own = {f"n{suffix}": count.astype(np.int64), f"mean{unit}{suffix}": mean, f"sd{unit}{suffix}": sd}
            tests[list(own)] = pd.DataFrame(own)
        params = {name: self.params[name] for name in (*SHARED_PARAMS, "inference", "effect")}
        params |= {"n_samples": len(self.design.rows)} | ({} if unit else {"effect": "linear"})
        var = placed_var(self.adata).filter(COLUMNS).iloc[columns]
        summary = without_samples(var, tests, build_of(self.adata), params)
        summary.uns[KEY]["inflation_ols"] = tails.inflation(plain, 1)
        lambdas = summary.uns[KEY]["inflation"], summary.uns[KEY]["inflation_ols"]
        logger.info("cohort_summary: lambda is %.3f, and %.3f by least squares.", *lambdas)
        if self.path is not None:
            write_table(summary, self.path)
        return summary


def cohort_summary(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    effect: Literal["beta", "m"] = "beta",
    path: str | PathLike[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Make the table that a cohort sends to a consortium, or to :func:`meta`. It holds no data on single samples.

    No number rests on fewer than five people. It is an error if a level that is compared is smaller, and a probe at
    which it is smaller has no result. Where any other level of the variable or of a covariate is smaller, the SDs and
    the levels' means are missing. Probes that measure genotypes are left out.

    Effects are those of least squares, and for counts those of the reads. By default each standard error is scaled so
    that ``estimate / se`` gives the calibrated p-value. Any meta-analysis program that combines such tables then
    controls its error rate. For counts, a mean is that of the reads, and an SD that of the samples.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"``, or ``"published"`` for the standard errors and p-values of R's ``lm``.
    effect
        The scale of ``estimate`` and ``se``: ``"beta"``, as most analysis plans ask, or ``"m"``.
    path
        Also write the table to this ``.tsv``, ``.tsv.gz`` or ``.csv`` file, with 1-based positions, and with the
        contrast, the scale and the build in columns.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.

    Returns
    -------
    A new AnnData without samples. ``varm["ewas"]`` has ``estimate``, ``se``, ``ci_low``, ``ci_high``, ``pvalue``, and
    ``n``, ``mean_beta`` and ``sd_beta`` for all samples and for each level of the variable. ``uns["ewas"]`` has the
    genomic inflation factor, lambda, as ``inflation``, and that of least squares as ``inflation_ols``. ``data`` is not
    changed.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> summary = dk.tl.cohort_summary(adata, "group", covariates=["age", "sex"], path="cohort.tsv.gz")
    >>> summary.varm["ewas"].loc[["cg00000391"], ["estimate", "se", "n", "n_case", "mean_beta_case"]].round(2)
                estimate    se   n  n_case  mean_beta_case
    cg00000391      0.12  0.01  60      30            0.23
    """
    return CohortSummary(**locals()).run()
