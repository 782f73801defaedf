"""Surrogate variables for batches and other causes of variation that were not recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from dmrkit._analysis.arguments import Inference, Question, check_inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data, Samples
from dmrkit._core.output import Output
from dmrkit._core.params import Params, Scale
from dmrkit._core.results import Result, result_keys
from dmrkit._core.source import Source
from dmrkit._design.design import Design, Level, build_design
from dmrkit._design.terms import Names, as_list
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import run_means
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit.pp._confounders.frames import Frame, adjusted_for
from dmrkit.pp._confounders.probes import CentredProbes, HitCounts, count_hits
from dmrkit.pp._confounders.surrogates import UNRELATED, Surrogates, Tied, surrogates
from dmrkit.pp._confounders.technical import batch_columns, control_components, control_probes, new_columns


@dataclass(frozen=True)
class _Options:
    """The arguments of :func:`sva` that say how the variables are estimated."""

    calibrated: bool
    batch: Names
    controls: str | Sequence[str] | None
    tied: Tied | None
    n_sv: int | None
    seed: int

    @property
    def informed(self) -> bool:
        """Whether the user has said what is technical."""
        return bool(as_list(self.batch)) or self.controls is not None


def _design_for(samples: Samples, question: Question) -> Design:
    """Return the design of the analysis that will follow. One that uses all samples takes them as independent here."""
    if question.variable is None:
        raise ValueError("Name the variable to test: a column of obs.")
    design = build_design(
        samples,
        question.variable,
        question.covariates,
        subject=question.subject,
        comparison=question.comparison,
        calibrated=False,
    )
    if design.comparison == "within and between subjects":
        return replace(design, model=design.independent)
    return design


def _unit_bounds(design: Design) -> Ints:
    """Return where the samples of each unit of the model start. A unit is a sample, or the mean of a subject's."""
    return np.arange(len(design.rows) + 1) if design.pools is None else design.pools.bounds


def _estimate(
    samples: Samples, design: Design, probes: CentredProbes, options: _Options
) -> tuple[pd.DataFrame, Surrogates]:
    """Return the columns to adjust for, with a row for each of the design's samples, and the hidden ones among them."""
    adata = probes.source.adata
    model = design.model
    bounds = _unit_bounds(design)

    # What is known to be technical enters the model first, and the hidden variables are sought beside it.
    batch = batch_columns(samples, options.batch, design.rows)
    if batch.size:
        batch_of_units = run_means(np.ascontiguousarray(batch), bounds)
        new = new_columns(model, batch_of_units)
        batch = batch[:, new]
        model = adjusted_for(model, batch_of_units[:, new])

    control = np.empty((len(bounds) - 1, 0))
    if options.controls is not None:
        control = control_components(model, probes, control_probes(adata, options.controls))
        control = control[:, new_columns(model, control)]
        model = adjusted_for(model, control)

    hidden = surrogates(
        model,
        probes,
        options.n_sv,
        calibrated=options.calibrated,
        seed=options.seed,
        tied=options.tied,
        informed=options.informed,
    )

    # Each sample gets its unit's value.
    sizes = np.diff(bounds)
    parts = {"batch": batch, "control": control.repeat(sizes, axis=0), "sv": hidden.variables.repeat(sizes, axis=0)}
    names = [f"{kind}{i + 1}" for kind, part in parts.items() for i in range(part.shape[1])]
    table = pd.DataFrame(np.hstack(list(parts.values())), adata.obs_names[design.rows], pd.Index(names, dtype="str"))
    return table, hidden


def _consequences(design: Design, probes: CentredProbes, columns: Floats) -> tuple[float, HitCounts]:
    """Return the share of the tested terms that samples x ``columns`` explain, and the hits without and with them."""
    if design.pools is not None:
        columns = run_means(columns, design.pools.bounds)
    crude = Frame.of(design.model)
    adjusted = Frame.of(adjusted_for(design.model, columns))
    added_terms = adjusted.nuisance[len(crude.nuisance) :]
    return crude.overlap(added_terms.T), count_hits(probes, crude, before=crude, after=adjusted)


def _report_or_refuse(contrast: str, hidden: Surrogates, overlap: float, hits: HitCounts, options: _Options) -> None:
    """Raise if the variables are in doubt, and otherwise log what was done."""
    loss = (
        f"The surrogate variables explain {overlap:.0%} of the tested variable ({contrast}), and adjusting for "
        f"them leaves {hits.after:,} of {hits.before:,} associated probes."
    )
    if hidden.in_doubt:
        raise ValueError(
            f"{loss} The data cannot tell whether they are a confounder or that variable's own biology. If they "
            "are biology, as a tumour's subtype is, pass tied='keep' to adjust only for the unrelated ones. If "
            "they are a batch or another confounder, pass tied='remove' to adjust for all. Or say what is "
            "technical, with batch= or controls=."
        )
    logger.info("sva: %d surrogate variables for %s.", hidden.variables.shape[1], contrast)
    if hidden.method == UNRELATED and options.tied is None:
        logger.warning(
            "Not adjusting for the hidden variation that is tied to the tested variable (%s): that would remove "
            "most hits, and the batches or control probes do not account for it. If it is a confounder all the "
            "same, pass tied='remove'.",
            contrast,
        )
    if hits.most_are_lost:
        undecided = options.calibrated and options.tied is None and not options.informed
        remedy = "; then pass tied='keep'" if undecided else ""
        logger.warning("%s That is right for a batch, but not if they are its own biology%s.", loss, remedy)


def refresh_surrogates(study: AnnData, source: Samples, covariates: Names, n_jobs: int | None) -> None:
    """Estimate again those ``covariates`` that :func:`sva` wrote to ``source``, for the ``obs`` of a stand-in.

    The methylation is that of ``source``, and the columns go to ``study.obsm``. Doubt about them does not stop it.
    """
    for key in result_keys(source.adata):
        if key not in as_list(covariates):
            continue
        stored = Result.read(source.adata, key)
        if stored.tool != "sva":
            continue
        params = stored.params
        options = _Options(
            calibrated=params["inference"] == "calibrated",
            batch=params.get("batch", ()),
            controls=params.get("controls"),
            tied=params.get("tied"),
            n_sv=params["n_sv"],
            seed=as_seed(params["rng"]),
        )

        # The stand-in has what its own analysis uses, and sva may have been given more.
        names = as_list(params["covariates"]) + as_list(options.batch)
        study.obsm.update(source.obsm(name for name in names if name not in study.obsm))

        samples = Samples(study, study)
        design = _design_for(samples, Question.of(params))
        probes = CentredProbes(Source("sva", source.adata, None, params["layer"], params["scale"], n_jobs), design)
        with threadpool_limits(1, user_api="blas"):
            table, _ = _estimate(samples, design, probes, options)
        study.obsm[key] = table.reindex(source.adata.obs_names)


@tool(
    "other",
    "surrogate variable analysis (Leek and Storey 2008, doi:10.1073/pnas.0808709105)",
    settings=["n_sv", "tied"],
)
def sva(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    batch: Names = (),
    controls: str | Sequence[str] | None = None,
    tied: Tied | None = None,
    n_sv: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "sva",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate surrogate variables from the M-values (Leek and Storey 2008).

    Adjust for them with ``covariates=["sva", ...]``, in an analysis of the same variable, covariates and subjects. A
    missing value counts as its probe's mean.

    A hidden factor that is correlated with ``variable`` may be a batch, or the variable's own biology. If adjusting
    would remove most of the hits and nothing tells which it is, this raises a ValueError. Give ``batch`` or
    ``controls``, or decide with ``tied``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column, list of them or formula that will be tested.
    covariates
        The ``obs`` columns, ``obsm`` keys or formulas that will be adjusted for as well.
    subject
        The ``obs`` column that marks paired or repeated samples. The variables then describe differences within
        subjects, between them or both, whichever the tools compare.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. Give what the analysis will be given.
    inference
        ``"calibrated"`` estimates how each surrogate variable is associated with ``variable`` by robust regression, or
        takes principal components if ``variable`` has no detectable effect on the data as a whole. ``"published"``
        reweights the probes as the sva package does, which leaves in part of a batch that is correlated with
        ``variable``. It never raises the error above, and takes no ``batch``, ``controls`` or ``tied``.
    batch
        ``obs`` columns or ``obsm`` keys that are technical, such as the plate or components of the array's control
        probes. They become part of the result, so they need not be covariates. An ``obs`` column of integers that
        several samples share is taken as a factor.
    controls
        Probes that ``variable`` does not affect, as ids or a boolean column of ``var``. Their principal components
        become part of the result.
    tied
        What to do with the hidden variation that is correlated with ``variable``: ``"remove"`` it as a batch, or
        ``"keep"`` it as biology and adjust only for the rest. By default it is removed, except in the doubtful case
        above. There it is kept if ``batch`` or ``controls`` say what is technical.
    n_sv
        The number of hidden variables; by default as many as stand out from the noise, which can be none.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the permutations that test whether ``variable`` has such an effect.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obsm[key_added]`` (``batch1``, ..., ``control1``, ..., ``sv1``,
    ...; NaN for samples that the design drops), and ``uns[key_added]``: ``params``; ``n_sv``; ``overlap``, the fraction
    of the variance of ``variable`` that the columns explain; and ``crude_hits`` and ``adjusted_hits``, by F tests of up
    to 20,000 probes at a false discovery rate of 5%.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.X[:20, ::2] **= 1.5  # an unrecorded batch
    >>> dk.pp.sva(adata, "group")
    >>> adata.obsm["sva"].columns.tolist()
    ['sv1']
    >>> dk.tl.ewas(adata, "group", covariates=["sva"])
    """
    options = _Options(check_inference(inference), batch, controls, tied, n_sv, as_seed(rng))
    if n_sv is not None:
        check_count("n_sv", n_sv, 0)
    if tied is not None:
        check_choice("tied", tied, ("remove", "keep"))
    if not options.calibrated and (options.informed or tied is not None):
        raise ValueError("sva as published takes no batch=, controls= or tied=. Use inference='calibrated'.")
    source = Source("sva", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    if key_added in as_list(covariates) + as_list(batch):
        raise ValueError(f"key_added={key_added!r} is among the covariates or batches and would be overwritten.")

    design = _design_for(source.samples, Question(variable, covariates, subject=subject, comparison=comparison))
    probes = CentredProbes(source, design)
    # BLAS gets one thread, so that its rounding does not depend on the number of cores.
    with threadpool_limits(1, user_api="blas"):
        table, hidden = _estimate(source.samples, design, probes, options)
        overlap, hits = _consequences(design, probes, np.ascontiguousarray(table))
    _report_or_refuse(design.contrast, hidden, overlap, hits, options)

    sample_ids = source.adata.obs_names
    decided: Params = {"scale": probes.values.scale, "rng": options.seed, "method": hidden.method}
    result = Result(
        covariates=table.reindex(sample_ids),
        details={
            "n_sv": hidden.variables.shape[1],
            "overlap": overlap,
            "crude_hits": hits.before,
            "adjusted_hits": hits.after,
        },
        params=source.params | design.describe(sample_ids) | decided,
    )
    arguments = {
        "variable": variable,
        "subject": subject,
        "inference": inference,
        "batch": as_list(batch),
        "controls": controls,
        "tied": tied,
        "n_sv": n_sv,
    }
    return output.store(result, arguments)
