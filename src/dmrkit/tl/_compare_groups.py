"""Several comparisons of a variable's levels, with one error rate for all of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd

from dmrkit._analysis import registry
from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import log_hits
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output, withheld
from dmrkit._core.params import Scale
from dmrkit._core.results import Result, remove_result, result_keys
from dmrkit._core.source import Source
from dmrkit._core.tables import copy_to_probes
from dmrkit._design.contrasts import REST, means_rest
from dmrkit._design.design import Level
from dmrkit._design.terms import Names, as_list
from dmrkit._design.variables import find_level
from dmrkit._inference.families import fdr_over_all, fwer_over_all
from dmrkit._inference.tails import ALPHA, Correction
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import each_warning_once, logger, quietly
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import as_file_names, listing

_PAIRS = "pairs"


def _levels(source: Source, question: Question) -> pd.Series:
    """Return the variable in the samples that can be used."""
    # Each comparison checks its own design. This one has no subjects, and may have levels of one sample.
    plain = Question(question.variable, question.covariates)
    with quietly():
        design = prepare(
            source,
            plain,
            Procedure("published"),
            needs_coordinates=False,
            also=as_list(question.subject),
            allows_single_samples=True,
        ).design
    name = question.variable
    if list(design.variables) != [name]:
        raise ValueError(f"The levels of a single column can be compared, and {name!r} is none.")
    if design.variables[name].dtype != "category":
        raise ValueError(
            f"{name!r} holds numbers, so it has no levels to compare. If they are the codes of groups, make it a "
            "factor with .astype('category'), or --factor."
        )
    return design.variables[name]


def _comparisons(column: pd.Series, groups: Sequence[object] | None, reference: object) -> list[tuple[str, str]]:
    """Return the group and the reference of each comparison."""
    levels = list(column.cat.categories)
    chosen = levels
    if groups is not None:
        named = [find_level(column, "groups", group) for group in ([groups] if isinstance(groups, str) else groups)]
        chosen = [level for level in levels if level in named]

    if reference == _PAIRS and _PAIRS not in levels:
        pairs = [(later, earlier) for earlier, later in combinations(chosen, 2)]
    elif not means_rest(column, reference):
        baseline = find_level(column, "reference", reference)
        pairs = [(level, baseline) for level in chosen if level != baseline]
    elif len(levels) == 2:
        # Each is the other's rest, which is one test and not two.
        pairs = [(level, levels[level == levels[0]]) for level in chosen[-1:]]
    else:
        pairs = [(level, REST) for level in chosen]
    if not pairs:
        raise ValueError(f"groups={groups!r} and reference={reference!r} leave nothing to compare.")
    return pairs


def _keys(key_added: str, pairs: list[tuple[str, str]]) -> list[str]:
    """Return a key for each comparison, which can also be the name of a file."""
    names = as_file_names(f"{group}_vs_{reference}" for group, reference in pairs)
    return [f"{key_added}_{name}" for name in names]


def _error_rate(results: list[Result], asked_for: Correction | None) -> Correction:
    """Return what ``padj`` is: the method's own rate, unless no hit could be family-wise significant over all."""
    if any(result.params["correction"] == "fdr_bh" for result in results):
        return "fdr_bh"
    smallest_p = max(result.params.get("smallest_p", 0.0) for result in results)
    if len(results) * smallest_p < ALPHA:
        return "bonferroni"
    if asked_for is not None:
        logger.warning(
            "The samples have too few distinct permutations for a family-wise hit among %d comparisons. Use "
            "correction='fdr_bh'.",
            len(results),
        )
    return asked_for or "fdr_bh"


def _correct_together(results: list[Result], correction: Correction) -> None:
    """Make each result's ``fwer``, ``fdr`` and ``padj`` hold for all of them together, in place."""
    rate = "fdr" if correction == "fdr_bh" else "fwer"
    fwers = fwer_over_all([result.tests["fwer"].to_numpy(float) for result in results])
    fdrs = fdr_over_all([result.tests["fdr"].to_numpy(float) for result in results])
    for result, fwer, fdr in zip(results, fwers, fdrs, strict=True):
        tests = result.tests
        tests["padj_alone"] = tests[rate]
        tests["fwer"] = fwer
        tests["fdr"] = fdr
        tests["padj"] = tests[rate]
        if result.has_regions:
            result.probes = copy_to_probes(result.probes, tests[["padj", "fwer", "fdr"]])
        result.params["correction"] = correction


def compare_groups(
    data: Data,
    variable: str,
    *,
    method: str = "ewas",
    groups: Sequence[object] | None = None,
    reference: object = "rest",
    covariates: Names = (),
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    options: Mapping[str, Any] | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "groups",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Compare every level of a variable with the rest or with one level, or all pairs, as ``rank_genes_groups`` does.

    Each comparison is a run of ``method`` with all levels in the model. ``padj``, ``fwer`` and ``fdr`` hold over all
    comparisons together. :func:`dmrkit.get.comparisons` gives them as one table.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column whose levels are compared.
    method
        The name of a :doc:`method </methods/index>`, such as ``"ewas"`` or ``"scan"``, or ``"diff_variance"``.
    groups
        The levels to test; by default all. The others stay in the model, and in the rest.
    reference
        ``"rest"`` for all other levels, each weighted by its number of samples; a level; or ``"pairs"`` for each level
        against each earlier one. A level that has one of those two names is taken as that level.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. By default it is the method's own, or the FDR if the samples are too few for any family-wise hit.
    options
        The method's own arguments, such as ``{"max_gap": 500}``.
    n_perms
        The number of permutations in each comparison; by default the method's own.
    layer
        The layer to use instead of ``X``.
    scale
        What the values are, as for the method; by default as recorded in ``uns["dmrkit"]``, else betas.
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
    A copy if ``copy=True``, otherwise None. Writes each comparison as a result of the method, under a key such as
    ``"groups_b_vs_rest"`` that ``pl``, ``get``, :func:`annotate` and :func:`enrich` take. Its ``padj_alone`` is
    corrected for that comparison only. ``uns[key_added]["comparisons"]`` has each key's ``group`` and ``reference``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.obs["arm"] = ["a", "a", "b", "b"] * 15
    >>> adata.obs.loc[adata.obs["group"] == "case", "arm"] = "case"
    >>> dk.tl.compare_groups(adata, "arm", method="scan", reference="pairs")
    >>> dk.get.comparisons(adata, alpha=0.05).value_counts(["group", "reference"]).to_dict()
    {('case', 'a'): 3, ('case', 'b'): 3}
    >>> ax = dk.pl.manhattan(adata, "groups_case_vs_a")
    """
    methods = registry.tools("method")
    check_choice("method", method, methods)
    own = methods[method].own_arguments
    if unknown := [name for name in options or {} if name not in own]:
        raise ValueError(f"options= has {listing(unknown)}, but the own arguments of {method} are {listing(own, 20)}.")
    source = Source("compare_groups", data, mod, layer, scale, n_jobs)
    Output(source, key_added, copy)
    procedure = Procedure(inference, correction, n_perms, rng)

    pairs = _comparisons(_levels(source, Question(variable, covariates, subject=subject)), groups, reference)
    keys = _keys(key_added, pairs)
    for key in keys:
        Output(Source(method, data, mod), key, copy)

    shared: dict[str, object] = {"covariates": covariates, "subject": subject, "comparison": comparison}
    shared |= {**source.params, "inference": inference, "n_perms": n_perms, "rng": procedure.seed}
    chosen = {"correction": correction} if correction else {}
    test = partial(methods[method].function, **shared, **chosen, **(options or {}))
    with withheld(complete=True) as results, each_warning_once():
        for key, (group, baseline) in zip(keys, pairs, strict=True):
            test(data, variable, group=group, reference=baseline, mod=mod, key_added=key)
    error_rate = _error_rate(results, correction)
    _correct_together(results, error_rate)

    # All results go into one copy.
    target = Source(source.tool, data.copy(), mod) if copy else source
    for key in result_keys(target.adata):
        # The comparisons of an earlier call are part of the result that this one replaces.
        if target.adata.uns[key]["params"].get("compared_in") == key_added:
            remove_result(target.adata, key)
    for key, result in zip(keys, results, strict=True):
        result.params.update({"compared_in": key_added, "n_comparisons": len(keys), "copy": copy})
        result.write(target.adata, key)
        log_hits(key, result)
    table = pd.DataFrame(pairs, keys, ["group", "reference"])
    call = {"variable": variable, "method": method, "groups": groups, "reference": reference, **shared}
    Output(target, key_added, copy=False).store(
        Result(details={"comparisons": table}), call | {"correction": error_rate, "copy": copy}
    )
    return target.data if copy else None
