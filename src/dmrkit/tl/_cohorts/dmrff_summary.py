"""What a cohort shares for meta-analysis."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._genome.coordinates import base_ids
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.scheme import enough_permutations
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, complete_basis
from dmrkit._kernels.jit import Bools
from dmrkit._kernels.linear import LinearFit
from dmrkit._methods.shared.fitted import Fitted
from dmrkit._methods.shared.method import fit_chunk, usable
from dmrkit._utils.files import replacing, write_h5ad
from dmrkit._utils.log import logger
from dmrkit.io._summaries import SHARED_PARAMS, probe_tests, without_samples
from dmrkit.tl._cohorts.combine import N_NEIGHBOURS, Shared, describe
from dmrkit.tl._cohorts.disclosure import Groups, Verdict, without_genotypes

_LEAST_DF = 25


class _Examined(NamedTuple):
    fit: LinearFit
    effects: ProbeEffects
    verdict: Verdict


def _first_replicates(ids: pd.Index) -> Bools:
    """Say which probes to keep: of EPIC v2's replicates of a CpG, the one whose id comes first."""
    order = ids.argsort()
    first = np.ones(len(ids), bool)
    first[order] = ~base_ids(ids[order]).duplicated()
    if not first.all():
        logger.info("Leaving out %d replicate probes, whose CpGs have another.", np.sum(~first))
    return first


def _is_summary(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "X" not in file and "varm/partial_correlation" in file


@dataclass(kw_only=True)
class DmrffSummary(Fitted):
    """To be removed."""

    name = "dmrff_summary"
    path: str | PathLike[str] | None = None

    def run(self) -> AnnData:
        """Return the summary, and write it if asked to."""
        if self.path is not None and Path(self.path).suffix != ".h5ad":
            raise ValueError(f"A summary is an h5ad file, so path={str(self.path)!r} must end in .h5ad.")
        if (df := complete_basis(self.design.model).counts[DF]) < _LEAST_DF:
            raise ValueError(
                f"This cohort has {df} residual degrees of freedom. Below {_LEAST_DF}, its summary could show who is "
                "in it."
            )
        groups = Groups.of(self, with_means=False)
        genome = self.places
        engine = self.make_engine(enough_permutations(self.probe_sample.n_testable), 0)

        def examine(chunk: Chunk) -> _Examined:
            fit = fit_chunk(self, chunk, unmoderated=True)
            return _Examined(fit, own_effects(self.model, chunk, fit), groups.judge(chunk, fit.df))

        fit, effects, verdict = self.map_chunks(genome.columns, examine)
        fit.status[~verdict.test] = status.TOO_FEW
        kept = usable(self, fit.status)
        kept = kept[np.isin(genome.columns[kept], without_genotypes(self.adata.var_names, genome.columns))]
        kept = kept[_first_replicates(self.adata.var_names[genome.columns[kept]])]
        columns = genome.columns[kept]
        unadjusted = np.zeros(self.adata.n_vars, bool)
        unadjusted[genome.columns] = verdict.unadjusted

        def work(chunk: Chunk) -> Shared:
            return describe(self.model, engine, groups, chunk, unadjusted[chunk.columns])

        shared = self.map_chunks(columns, work, overlap=N_NEIGHBOURS)
        estimate = effects.estimate[kept, 0]
        errors = effects.error[kept]
        log_p = shared.strengths.null.p_values(shared.strengths.observed, "fdr_bh").log_p
        tests = probe_tests(estimate, errors, estimate / errors, log_p, effects.delta_beta[kept], fit.status[kept])
        tests = tests.drop(columns=["ci_low", "ci_high"]).assign(sd=shared.sd, order=np.arange(len(kept)))
        places = {"Chromosome": genome.chromosome[kept], "Start": genome.start[kept], "End": genome.end[kept]}
        params = {name: self.params[name] for name in SHARED_PARAMS}
        params |= {"inference": "calibrated", "n_samples": len(self.design.rows)}
        summary = without_samples(pd.DataFrame(places, self.adata.var_names[columns]), tests, genome.build, params)
        summary.varm.update(correlation=shared.correlation, partial_correlation=shared.partial_correlation)
        if self.path is not None:
            with replacing(self.path, _is_summary) as temporary:
                write_h5ad(summary, temporary)
        return summary


def dmrff_summary(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    path: str | PathLike[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Summarise a cohort for :func:`dmrff_meta`, without any sample's values, id or phenotype.

    The cohort needs at least 25 residual degrees of freedom, since fewer would let its correlations show exactly who is
    in it. As with any summary statistics, someone who has a person's methylation may still be able to tell that they
    took part. As in :func:`cohort_summary`, no number rests on fewer than five people, and probes that measure
    genotypes are left out. Of EPIC v2's replicate probes the first is kept, unless they were averaged beforehand by
    :func:`dmrkit.pp.collapse_replicates`.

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
    path
        Also write the summary to this h5ad file, replacing an earlier summary but nothing else.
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
    A new AnnData without samples, of the probes that can be tested. ``var`` has their coordinates. ``varm["ewas"]`` has
    the least-squares ``estimate``, ``se`` and t ``statistic`` of the M-values, their ``sd``, ``delta_beta`` and the
    calibrated ``pvalue``. ``varm["correlation"]`` has each probe's correlation with the next 20, and
    ``varm["partial_correlation"]`` the same adjusted for the covariates. ``data`` is not changed.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> summary = dk.tl.dmrff_summary(adata, "group", covariates=["age", "sex"], path="cohort.h5ad")
    >>> summary.shape, sorted(summary.varm)
    ((0, 600), ['correlation', 'ewas', 'partial_correlation'])
    """
    return DmrffSummary(**locals()).run()
