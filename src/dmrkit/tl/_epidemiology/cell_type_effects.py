"""Effects within cell types, as interactions with their fractions (doi 10.1038/s41592-018-0213-x)."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import replace_effect
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result, check_free, check_key
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design, Level, is_testable
from dmrkit._design.terms import Names, as_list, read_side
from dmrkit._inference import tails
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import run_means
from dmrkit._methods.shared.moderated import Moderated
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import listing


@dataclass(kw_only=True)
class CellTypeEffects(Moderated):
    """To be removed."""

    name = "cell_type_effects"
    citation = "CellDMC's interactions with cell fractions (Zheng et al. 2018, doi:10.1038/s41592-018-0213-x)"
    needs_coordinates = False
    key_added: str = "cell_type"
    correction: tails.Correction = "fdr_bh"
    fractions: Names = "cell_fractions"
    cell_types: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.covariates = list(dict.fromkeys([*as_list(self.covariates), *as_list(self.fractions)]))
        super().__post_init__()

    def scores(self, chunk: Chunk) -> Floats:
        """Return the betas, since it is those that mix in proportion to the fractions."""
        return chunk.linear_betas

    def _fractions(self) -> pd.DataFrame:
        """Return the model's samples x the cell types that any of them has."""
        design, names = self.design, as_list(self.fractions)
        table = read_side(self.samples, names).table.iloc[design.rows].astype(float)
        table.columns = table.columns.str.removeprefix(f"{names[0]}[").str.removesuffix("]").str.replace("/", "_")
        totals = table.sum(axis=1)
        if table.shape[1] < 2 or not any(np.allclose(totals, whole, rtol=0.2) for whole in (1, 100)):
            raise ValueError(
                f"fractions= has to name all cell types, but {listing(table)} sum to between {totals.min():.3g} and "
                f"{totals.max():.3g}, and not to 1 or 100."
            )
        shares = table.loc[:, table.any()] / (100 if totals.mean() > 10 else 1)
        bounds = np.arange(len(table) + 1) if design.pools is None else design.pools.bounds
        return pd.DataFrame(run_means(shares.to_numpy(), bounds), columns=shares.columns)

    def _design_of(self, shares: pd.DataFrame, cell_type: str) -> Design:
        model = self.design.model
        products = shares[[*shares.columns.drop(cell_type), cell_type]].to_numpy().T * model.columns[-1]
        products -= products.mean(axis=1, keepdims=True)
        products[:-1] /= np.linalg.norm(products[:-1], axis=1, keepdims=True).clip(1e-300)
        columns = np.ascontiguousarray(np.vstack([model.columns[:-1], products]))
        return replace(self.design, model=model._replace(columns=columns))

    def _test(self, design: Design) -> tuple[Result, dict[str, Any]]:
        call = copy(self)
        call.design, call.params = design, dict(self.params)
        columns = np.arange(self.adata.n_vars)
        table, details = call.moderated_tests(columns, lambda chunk: Rows(chunk.linear_betas))
        if self.values.coverage is not None:
            effects = call.map_chunks(columns, lambda chunk: read_effects(call.model, chunk).betas)
            replace_effect(table, effects, signed=True)
        table = table.assign(delta_beta=table["estimate"]).set_axis(self.adata.var_names)
        return Result(table, details=details), call.params

    def run(self) -> Data | None:
        """Test each cell type, correct across them, and store them all."""
        self.require_one_term()
        shares = self._fractions()
        # Cell types mix as proportions.
        self.values.logistic = False
        for cell_type in (chosen := as_list(self.cell_types) or list(shares)):
            check_choice("cell_types", cell_type, list(shares))
            check_key(key := f"{self.key_added}_{cell_type}")
            check_free(self.adata, key, self.name)
        designs = {cell_type: self._design_of(shares, cell_type) for cell_type in chosen}
        if rare := [cell_type for cell_type, design in designs.items() if not is_testable(design.model)]:
            if self.cell_types is not None or rare == chosen:
                raise ValueError(f"Too few samples have {listing(rare)} to test {self.design.contrast} within it.")
            logger.warning("Too few samples have %s to test within it.", listing(rare))
        tested = {cell_type: self._test(design) for cell_type, design in designs.items() if cell_type not in rare}
        log_p = -np.log(10) * np.concatenate([result.probes["neg_log10_p"] for result, _ in tested.values()])
        fdrs = np.split(tails.adjust(log_p, "fdr_bh", int(np.sum(~np.isnan(log_p)))), len(tested))
        data = self.data.copy() if self.copy else self.data
        for (cell_type, (result, params)), fdr in zip(tested.items(), fdrs, strict=True):
            table, call = result.probes, copy(self)
            table["fwer"], table["fdr"] = (table["fwer"] * len(tested)).clip(upper=1), fdr
            table["padj"] = table["fdr" if self.error_rate == "fdr_bh" else "fwer"]
            call.data, call.copy, call.key_added = data, False, f"{self.key_added}_{cell_type}"
            call.params = params | {"key_added": call.key_added, "cell_type": cell_type, "effect": "beta"}
            call.params["contrast"] = f"{params['contrast']}, within {cell_type}"
            call.store(result)
        return data if self.copy else None


@tool("model", "CellDMC's interactions with cell fractions (Zheng et al. 2018, doi:10.1038/s41592-018-0213-x)")
def cell_type_effects(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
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
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    fractions
        The ``obsm`` key or the ``obs`` columns of all cell types' fractions.
    cell_types
        The cell types to test; by default all. The others stay in the model.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 tests of single probes or blocks on, and from a million probes in ``scan``.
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
    return CellTypeEffects(**locals()).run()
