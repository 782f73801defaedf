"""Effects within cell types, as interactions with their fractions (doi 10.1038/s41592-018-0213-x)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.levels import replace_effect
from dmrkit._analysis.moderated import moderated_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.results import Result, check_key
from dmrkit._core.source import Source
from dmrkit._core.tables import log_p_of
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level, is_testable
from dmrkit._design.terms import LevelWeights, Names, as_list, read_side
from dmrkit._inference import tails
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import run_means
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import listing

# Estimated fractions may miss their total, of 1 or 100, by this share of it.
_TOLERANCE = 0.2


def _betas(chunk: Chunk) -> Floats:
    """Return what is tested. Betas mix in proportion to the fractions, and M-values do not."""
    return chunk.linear_betas


def _read_fractions(study: Study, names: list[str]) -> pd.DataFrame:
    """Return the model's samples x the cell types that any of them has, as shares of 1."""
    design = study.design
    table = read_side(study.source.samples, names).table.iloc[design.rows].astype(float)
    # The columns of an obsm table come as "key[cell type]", and a name has to be part of a key of uns.
    table.columns = table.columns.str.removeprefix(f"{names[0]}[").str.removesuffix("]").str.replace("/", "_")
    totals = table.sum(axis=1)
    if table.shape[1] < 2 or not any(np.allclose(totals, whole, rtol=_TOLERANCE) for whole in (1, 100)):
        raise ValueError(
            f"fractions= has to name all cell types, but {listing(table)} sum to between {totals.min():.3g} and "
            f"{totals.max():.3g}, and not to 1 or 100."
        )
    whole = 100 if totals.mean() > 10 else 1
    shares = table.loc[:, table.any()] / whole
    bounds = np.arange(len(table) + 1) if design.pools is None else design.pools.bounds
    return pd.DataFrame(run_means(shares.to_numpy(), bounds), columns=shares.columns)


def _study_within(study: Study, shares: pd.DataFrame, cell_type: str) -> Study:
    """Return the study that tests one cell type's interaction with the variable, given all the others'.

    With fractions f and the variable x, the model is beta = sum_k f_k (a_k + b_k x) + covariates. The f_k are among the
    covariates already, and the products f_k x take the place of x.
    """
    design = study.design
    model = design.model
    tested_last = [*shares.columns.drop(cell_type), cell_type]
    products = shares[tested_last].to_numpy().T * model.columns[-1]
    # As in every model, the columns are centred, and the nuisance ones have length 1.
    products -= products.mean(axis=1, keepdims=True)
    products[:-1] /= np.linalg.norm(products[:-1], axis=1, keepdims=True).clip(1e-300)
    columns = np.ascontiguousarray(np.vstack([model.columns[:-1], products]))
    design = replace(design, model=model._replace(columns=columns), contrast=f"{design.contrast}, within {cell_type}")
    return replace(study, design=design, scores=_betas)


def _without_rare(studies: dict[str, Study], contrast: str, *, named: bool) -> dict[str, Study]:
    """Leave out the cell types that cannot be tested. Raise if the user has ``named`` one, or if none is left."""
    rare = [cell_type for cell_type, study in studies.items() if not is_testable(study.design.model)]
    if rare:
        if named or len(rare) == len(studies):
            raise ValueError(f"Too few samples have {listing(rare)} to test {contrast} within it.")
        logger.warning("Too few samples have %s to test within it.", listing(rare))
    return {cell_type: study for cell_type, study in studies.items() if cell_type not in rare}


def _test_within(study: Study, cell_type: str) -> Result:
    """Test every probe within one cell type, corrected so far only for the probes."""
    every_probe = np.arange(study.adata.n_vars)
    tests = moderated_tests(study, every_probe, lambda chunk: Rows(_betas(chunk)))
    if study.values.coverage is not None:
        effects = study.map_chunks(every_probe, lambda chunk: read_effects(study.model, chunk).betas)
        replace_effect(tests.table, effects, signed=True)
    tests.table["delta_beta"] = tests.table["estimate"]
    tests.params.update({"cell_type": cell_type, "effect": "beta"})
    return tests.of_probes(study.adata.var_names)


def _correct_across_cell_types(results: Mapping[str, Result], correction: Correction) -> None:
    """Make each result's ``fwer``, ``fdr`` and ``padj`` hold for all cell types together, in place."""
    # Benjamini and Hochberg's procedure over all tests at once.
    log_p = np.concatenate([log_p_of(result.probes) for result in results.values()])
    fdr = tails.adjust(log_p, "fdr_bh", int(np.sum(~np.isnan(log_p))))
    for result, own_fdr in zip(results.values(), np.split(fdr, len(results)), strict=True):
        table = result.probes
        table["fdr"] = own_fdr
        # Bonferroni's correction of each cell type's family-wise rate.
        table["fwer"] = (table["fwer"] * len(results)).clip(upper=1)
        table["padj"] = table["fdr"] if correction == "fdr_bh" else table["fwer"]


@tool("model", "CellDMC's interactions with cell fractions (Zheng et al. 2018, doi:10.1038/s41592-018-0213-x)")
def cell_type_effects(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    fractions: Names = "cell_fractions",
    cell_types: Sequence[str] | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "cell_type",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find the cell types in which a probe changes, from mixed tissue and its cell fractions (CellDMC, Zheng 2018).

    Betas are regressed on the fractions, on each fraction's interaction with the variable, and on the covariates. The
    coefficient of an interaction is the change within that cell type. This needs hundreds of samples, and more for a
    rare cell type.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level to compare with ``reference``, if there are more than two. Other levels stay in the model.
    reference
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels,
        each weighted by its number of samples.
    contrast
        Weights of the variable's levels that sum to 0, such as ``{"b": 0.5, "c": 0.5, "a": -1}``, in place of ``group``
        and ``reference``.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for limma's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    fractions
        The ``obsm`` key or the ``obs`` columns of all cell types' fractions.
    cell_types
        The cell types to test; by default all that enough samples have. The others stay in the model.
    n_perms
        The number of permutations; by default 999. All tests contribute to the null distribution, so large studies
        need fewer, down to 199 from 20,000 tests on. ``inference="published"`` does not permute.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Each cell type's result is stored under this, an underscore and its name.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes a result like that of :func:`ewas` for each cell type, whose
    ``estimate`` is the change in beta within it. ``padj``, ``fwer`` and ``fdr`` are corrected for all probes of all
    tested cell types.

    Examples
    --------
    >>> adata = dk.datasets.simulate(200, 300, n_regions=0, large_region=False)
    >>> adata.obs = adata.obs.assign(T=adata.obs["age"] / 100, B=1 - adata.obs["age"] / 100)  # made-up fractions
    >>> adata.X[:, 0] = adata.X[:, 0] / 4 + 0.5 * adata.obs["T"] * (adata.obs["group"] == "case")  # change in T cells
    >>> dk.tl.cell_type_effects(adata, "group", fractions=["T", "B"])
    >>> adata.varm["cell_type_T"].query("padj < 0.001")["estimate"].round(1).to_dict()
    {'cg00000000': 0.5}
    """
    check_key(key_added)
    source = Source("cell_type_effects", data, mod, layer, scale, n_jobs)
    with_fractions = list(dict.fromkeys([*as_list(covariates), *as_list(fractions)]))
    question = Question(variable, with_fractions, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, needs_coordinates=False, consensus_as_published=True)
    study.require_one_term()
    # Cell types mix as proportions, so counts are not adjusted on the logit scale.
    study.values.logistic = False

    shares = _read_fractions(study, as_list(fractions))
    chosen = as_list(cell_types) or list(shares)
    for cell_type in chosen:
        if cell_type not in shares:
            raise ValueError(f"No sample has the cell type {cell_type!r}. The fractions have {listing(shares, 20)}.")
    outputs = {cell_type: Output(source, f"{key_added}_{cell_type}", copy=False) for cell_type in chosen}

    studies = {cell_type: _study_within(study, shares, cell_type) for cell_type in chosen}
    studies = _without_rare(studies, study.design.contrast, named=cell_types is not None)
    results = {cell_type: _test_within(within, cell_type) for cell_type, within in studies.items()}
    _correct_across_cell_types(results, study.error_rate)

    # All results go into one copy.
    target = Source(source.tool, data.copy(), mod) if copy else source
    options = {"fractions": fractions, "cell_types": cell_types, "copy": copy}
    for cell_type, result in results.items():
        output = Output(target, outputs[cell_type].key_added, copy=False)
        store_tests(studies[cell_type], result, output, options, unit=None)
    return target.data if copy else None
