"""Methylation and expression on the samples that they share, with one model of the covariates."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples, metadata, taken_as_is
from dmrkit._core.params import Params
from dmrkit._core.values import Chunk, Pools, Values, read_probes
from dmrkit._design.design import build_design
from dmrkit._design.terms import as_list
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import row_means, run_means
from dmrkit._utils.checks import check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing

type Compare = Literal["within", "between"]

_MIN_SAMPLES = 4


def expression_name(data: Data, methylation: AnnData, name: str | None) -> str:
    """Return the modality with expression: ``name``, else the only other one, or the only one on the linear scale."""
    if isinstance(data, AnnData):
        raise TypeError("Methylation and expression come together in a MuData: MuData({'meth': ..., 'rna': ...}).")
    others = [key for key, adata in data.mod.items() if adata is not methylation]
    if name is not None:
        check_choice("expression", name, others)
        return name
    candidates = [key for key in others if metadata(data.mod[key]).get("scale") == "linear"] or others
    if len(candidates) != 1:
        raise ValueError(f"Say which modality has the expression with expression=. The MuData has {listing(data.mod)}.")
    return str(candidates[0])


def _shared_samples(data: Data, methylation: AnnData, expression: AnnData, covariates: list[str]) -> Samples:
    """Return the samples of both modalities. Names are sought in the methylation, the MuData, then the expression."""
    ours = methylation.obs_names
    theirs = expression.obs_names
    check_unique(theirs, "Sample ids (obs_names) of the expression")
    shared = ours.intersection(theirs, sort=False)
    if len(shared) < _MIN_SAMPLES:
        raise ValueError(
            f"The {len(ours):,} samples with methylation and the {len(theirs):,} with expression have {len(shared)} "
            f"ids in common; at least {_MIN_SAMPLES} are needed. The first have {listing(ours[:3])}, the second "
            f"{listing(theirs[:3])}. Give a sample the same obs_name in both."
        )
    if len(shared) < max(len(ours), len(theirs)):
        logger.warning(
            "Using the %d samples that are in both modalities, of %d with methylation and %d with expression.",
            len(shared),
            len(ours),
            len(theirs),
        )

    # A later holder's column replaces an earlier one's.
    obs: dict[Hashable, pd.Series] = {}
    obsm = {}
    for holder in (expression, data, methylation):
        obs |= dict(holder.obs.reindex(shared).items())
        for name in set(covariates) & set(holder.obsm):
            obsm[name] = pd.DataFrame(holder.obsm[name]).set_axis(holder.obs_names).reindex(shared)
    both = AnnData(
        obs=pd.DataFrame(obs).reindex(shared), obsm=obsm, uns={"dmrkit": {"as_is": taken_as_is(data, methylation)}}
    )
    return Samples(both, both)


def _residual_df(nuisance: Model) -> int:
    """Return the degrees of freedom that are left once methylation has joined the model."""
    return int(complete_basis(nuisance).counts[DF]) - 1


def _by_subject(model: Model, compare: str | None) -> tuple[Model, str]:
    """Return the model within subjects or that of their means, by default whichever has more degrees of freedom."""
    n_subjects = len(model.subjects) - 1
    means = np.ascontiguousarray(run_means(model.columns.T, model.subjects).T)
    # A covariate that is balanced within subjects has means of zero, but for rounding.
    means[np.abs(means) < 1e-12] = 0.0
    models = {
        "within": model._replace(correlation=1.0),
        "between": Model(means, 0, np.ones(n_subjects), np.empty(0, np.int64), 0.0),
    }
    df = {level: _residual_df(each) for level, each in models.items()}
    if compare is None:
        compare = "within" if df["within"] >= df["between"] else "between"
    if df[compare] < 1:
        raise ValueError(
            f"{model.subjects[-1]} samples of {n_subjects} subjects leave no residual degrees of freedom {compare} "
            "subjects. Use fewer covariates."
        )
    return models[compare], compare


def _subject_pools(model: Model) -> Pools:
    """Return how the samples of each subject are averaged."""
    starts = model.subjects[:-1]
    differs = np.maximum.reduceat(model.columns, starts, axis=1) != np.minimum.reduceat(model.columns, starts, axis=1)
    return Pools(model.subjects, mixed=differs.any(axis=0))


class Omics:
    """The two sides of :func:`dmrkit.tl.eqtm`, set up from its arguments, which may be those of a stored result.

    ``model`` has the covariates and subjects, and no tested term, since each pair brings its own methylation.
    """

    def __init__(self, data: Data, methylation: AnnData, params: Params, *, screen: bool = True) -> None:
        self.name = expression_name(data, methylation, params["expression"])
        assert not isinstance(data, AnnData)
        self.rna: AnnData = data.mod[self.name]
        check_unique(self.rna.var_names, "Gene ids (var_names)")
        check_choice("predictor", params["predictor"], ("m", "beta"))
        self._uses_betas = params["predictor"] == "beta"
        compare = params["compare"]
        if compare is not None:
            check_choice("compare", compare, ("within", "between"))

        covariates = as_list(params["covariates"])
        self.samples = _shared_samples(data, methylation, self.rna, covariates)
        design = build_design(
            self.samples,
            variable=(),
            covariates=covariates,
            subject=params["subject"],
            correlated=True,
            screen=screen,
            needs_variable=False,
        )
        self.ids = self.samples.adata.obs_names[design.rows]

        self.model = design.model
        self.comparison = "samples"
        self.pools: Pools | None = None
        if design.comparison == "correlated samples":
            self.model, level = _by_subject(design.model, compare)
            self.comparison = f"{level} subjects"
            if level == "between":
                self.pools = _subject_pools(design.model)
        elif compare is not None:
            raise ValueError("compare= needs subject=, and subjects that have several samples.")
        elif _residual_df(self.model) < 1:
            raise ValueError(
                f"With the methylation, the model has {len(self.model.columns) + 1} columns and only {len(self.ids)} "
                "usable samples, which leaves no residual degrees of freedom. Use fewer covariates or levels."
            )

        methylation_rows = methylation.obs_names.get_indexer(self.ids)
        expression_rows = self.rna.obs_names.get_indexer(self.ids)
        self.methylation = Values(methylation, params["layer"], params["scale"], methylation_rows, self.pools)
        self.expression = Values(self.rna, params["expression_layer"], "linear", expression_rows, self.pools)

    def predictors(self, chunk: Chunk) -> Floats:
        """Return the mean methylation of each run. A missing probe counts as deviating like the others of its run."""
        values = chunk.betas if self._uses_betas else chunk.m_values
        are_single_probes = len(values) == len(chunk.bounds) - 1
        if are_single_probes:
            return values
        levels = row_means(values)[:, None]
        return run_means(values - levels, chunk.bounds) + run_means(levels, chunk.bounds)

    def responses(self, genes: Ints) -> Floats:
        """Return the expression of some genes."""
        return read_probes(self.expression, genes).m_values
