"""What a cohort shares for meta-analysis."""

from os import PathLike
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, build_of
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._inference.analytic import Inference, standard_error, statistic
from dmrkit._kernels.basis import DF, complete_basis
from dmrkit._methods.cohorts import combine as method
from dmrkit._methods.shared.analysis import Analysis
from dmrkit._methods.shared.callers import fit_probes, usable
from dmrkit._utils.files import replacing, write_h5ad
from dmrkit.io._summaries import probe_tests, without_samples
from dmrkit.tl._docs import shared_docs

# The only parameters that leave the cohort; the others name samples.
_SHARED_PARAMS = ("tool", "contrast", "covariates", "comparison", "scale")
_LEAST_DF = 25


def _is_summary(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "X" not in file and "varm/partial_correlation" in file


@shared_docs
def dmrff_summary(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    path: str | PathLike[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Summarise a cohort for :func:`dmrff_meta`, with no sample's values, id or phenotype.

    The cohort needs 25 residual degrees of freedom, since fewer would let its correlations show exactly who is in it.
    As with any summary statistics, someone who has a person's methylation may still be able to tell that they took
    part.

    Parameters
    ----------
    {data}
    {contrast}
    path
        Also write the summary to this h5ad file, replacing an earlier summary but nothing else.
    {source}
    mod
        The modality of a MuData.
    n_jobs
        Threads; by default the cores that the process may use.

    Returns
    -------
    A new AnnData without samples, of the probes that can be tested. ``var`` has their coordinates. ``varm["ewas"]``
    has the least-squares ``estimate``, ``se`` and t ``statistic`` of the M-values, their ``sd``, ``delta_beta`` and the
    calibrated ``pvalue``. ``varm["correlation"]`` has each probe's with the next 20, and
    ``varm["partial_correlation"]`` the same given the covariates. ``data`` is not changed.
    """
    run = Analysis("dmrff_summary", locals() | {"inference": "calibrated", "rng": 0})
    if path is not None and Path(path).suffix != ".h5ad":
        raise ValueError(f"A summary is an h5ad file, so path={str(path)!r} must end in .h5ad.")
    if (df := complete_basis(run.design.model).counts[DF]) < _LEAST_DF:
        raise ValueError(
            f"This cohort has {df} residual degrees of freedom. Below {_LEAST_DF}, its summary could show who is in it."
        )
    fit, genome, test = fit_probes(run), run.genome, Inference(run.design.model, True)
    kept = usable(run, fit.status)
    shared = run.walk(
        genome.columns[kept],
        lambda chunk: method.describe(test, chunk.m_values, chunk.bounds[-1]),
        overlap=method.N_NEIGHBOURS,
    )
    errors, t = standard_error(fit)[kept], statistic(fit)[kept]
    tests = probe_tests(fit.estimate[kept, 0], errors, t, shared.log_p, fit.companion[kept, 0], fit.status[kept])
    var = pd.DataFrame(dict(zip(COLUMNS, (genome.chromosome[kept], genome.start[kept], genome.end[kept]), strict=True)))
    params = {name: run.params[name] for name in _SHARED_PARAMS}
    summary = without_samples(
        var.set_axis(run.adata.var_names[genome.columns[kept]]),
        tests.drop(columns=["ci_low", "ci_high"]).assign(sd=shared.sd, order=np.arange(len(kept))),
        build_of(run.adata),
        params | {"inference": "calibrated", "n_samples": len(run.design.rows)},
    )
    summary.varm["correlation"] = shared.correlation
    summary.varm["partial_correlation"] = shared.partial_correlation
    if path is not None:
        with replacing(path, _is_summary) as temporary:
            write_h5ad(summary, temporary)
    return summary
