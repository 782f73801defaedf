"""A study's analysis from its tests to its report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from dmrkit import get, io, pl, tl
from dmrkit._analysis import registry
from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.study import prepare as prepare_study
from dmrkit._cli.plan import Plan, methods_with
from dmrkit._cli.prepare import prepare
from dmrkit._core.container import Data, build_of, modality, placed_var
from dmrkit._core.depth import is_sequenced, is_whole_genome
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.values import is_methylation
from dmrkit._design.design import Design
from dmrkit._genome.coordinates import Genome
from dmrkit._utils.checks import check_choice
from dmrkit._utils.files import write_h5ad
from dmrkit._utils.log import logger, quietly
from dmrkit._utils.text import listing
from dmrkit.get._tables import unplaced
from dmrkit.io._annotation.gene_sets import read_gene_sets
from dmrkit.io._summaries import tests_key
from dmrkit.io._write_text import write_text


def methods_for_summaries(chosen: list[str]) -> list[str]:
    """Return the callers of regions to run on summary statistics, and raise if another was chosen."""
    able = [name for name, method in registry.tools("method").items() if method.takes_summaries]
    methods = [method for method in chosen or able if method != "ewas"]
    for method in methods:
        check_choice("On summary statistics, --methods", method, able)
    return methods


def _of_summaries(study: AnnData, plan: Plan) -> list[str]:
    of_samples: tuple[str, ...] = (
        "variable",
        "covariates",
        "subject",
        "group",
        "reference",
        "contrast",
        "all_groups",
        "min_delta",
    )
    of_samples += ("sva", "region", "cell_fractions", "factor", "trim", "drop_sex", "mask")
    if given := [name for name, value in plan.some(*of_samples).items() if value]:
        raise ValueError(f"Summary statistics have no samples, so --{given[0].replace('_', '-')} cannot apply.")
    methods = methods_for_summaries(plan.methods)
    for method in methods:
        getattr(tl, method)(study, inference=plan.inference, **plan.correction)
    return [tests_key(study), *methods]


def _design(study: AnnData, question: Question) -> Design:
    with quietly():
        return prepare_study(Source("dmrkit", study), question, Procedure(), allows_single_samples=True).design


def _has_level_of_one(study: AnnData, question: Question) -> bool:
    name = str(question.variable)
    return name in study.obs and bool((study.obs[name].value_counts() == 1).any())


def _methods(study: AnnData, plan: Plan, question: Question) -> list[str]:
    """Return the methods to run. A whole genome has no room for a table of single sites, unless it is asked for."""
    first = [] if is_whole_genome(study) else ["ewas"]
    design = None if plan.all_groups else _design(study, question)
    has_single_sample = _has_level_of_one(study, question) if design is None else bool(design.single_samples)
    if has_single_sample and plan.inference == "calibrated":
        # No other method can test a single sample. Those that were asked for say so themselves.
        return plan.methods or ["scan"]
    if plan.methods:
        return [*first, *plan.methods]
    able = ["scan", "dmrff", "gbdmr"]
    if design is not None and len(design.terms) > 1:
        logger.warning(
            "dmrff tests one term, so it is left out. Pick one with --group and --reference, or with --contrast."
        )
        able.remove("dmrff")
    if plan.inference == "published":
        logger.warning("scan has no published form, so it is left out.")
        able.remove("scan")
    if plan.min_delta is not None and (unable := [name for name in able if name not in methods_with("min_delta")]):
        logger.warning("Leaving out %s, which cannot test the size of a change.", listing(unable))
        able = [name for name in able if name not in unable]
    return [*first, *able] if first else able[:1]


def _test(study: AnnData, plan: Plan, question: Question, name: str) -> list[str]:
    """Run one method, and return the key of each comparison."""
    method = registry.tools("method")[name]
    arguments = asdict(question) | {"inference": plan.inference, "rng": plan.seed, "n_jobs": plan.jobs}
    arguments |= plan.correction
    own: dict[str, object] = {} if plan.min_delta is None else {"min_delta": plan.min_delta}
    if "region" in method.arguments:
        own["region"] = plan.region[0] if len(plan.region) == 1 else plan.region
    if not plan.all_groups:
        method.function(study, **arguments, **own)
        return [method.default_key]

    key = f"{method.default_key}_groups"
    given: dict[str, Any] = {argument: value for argument, value in arguments.items() if value is not None}
    tl.compare_groups(study, **given, method=name, options=own, key_added=key)
    return list(study.uns[key]["comparisons"].index)


def _of_samples(study: AnnData, plan: Plan) -> list[str]:
    question = prepare(study, plan)
    methods = _methods(study, plan, question)
    # RDA has no test of a change's size.
    of_regions = ["rda_region"] if plan.region and plan.min_delta is None else []
    # A region that does not fit should not cost the other analyses, so RDA runs first. ewas fits any design.
    in_order = sorted(dict.fromkeys([*of_regions, *methods]), key=lambda name: name == "ewas")
    keys = {name: _test(study, plan, question, name) for name in in_order}
    return [key for name in dict.fromkeys([*methods, *of_regions]) for key in keys[name]]


def analyse(study: AnnData, plan: Plan) -> list[str]:
    """Run the plan, and return the keys of its results."""
    if "Start" not in placed_var(study):
        raise ValueError("The probes have no positions. Give them with --probes and --genome.")
    Genome.of(study.var)
    sources, has_genes = plan.some("genes", "islands", "features"), plan.genes is not None or "gene" in study.var
    if plan.gene_sets and not has_genes:
        raise ValueError("The sets of --gene-sets need genes. Give a GTF with --genes, or a manifest that has them.")
    if plan.promoter and plan.genes is None:
        raise ValueError("--promoter needs the genes' positions, which a manifest lacks. Give a GTF with --genes.")
    if plan.gene_sets and is_whole_genome(study):
        raise ValueError("--gene-sets allows for each gene's probes, which a whole genome in a store has too many of.")
    if plan.gene_sets is not None:
        read_gene_sets(plan.gene_sets, build_of(study))
    if any(sources.values()):
        # Genes that do not fit should not cost the analysis.
        with quietly():
            some = pd.DataFrame(study.var).iloc[:: study.n_vars // 10_000 + 1]
            tl.annotate(AnnData(var=some, uns=dict(study.uns)), **sources, genome=build_of(study))
    keys = (_of_samples if study.n_obs else _of_summaries)(study, plan)
    for key in keys if study.n_obs and is_methylation(study) and not is_sequenced(study) else ():
        with quietly():
            tl.flag_clumps(study, key, alpha=plan.alpha, n_jobs=plan.jobs)
    for key in keys if has_genes or any(sources.values()) else ():
        with quietly():
            tl.annotate(study, key, **sources, genome=build_of(study), key_added=key)
        if plan.gene_sets is not None:
            options = plan.some("gene_sets", "alpha", "inference")
            tl.enrich(study, key, **options, key_added=f"{key}_enrichment")
    if plan.bed_sets is not None:
        for key in keys:
            tl.enrich_regions(study, key, region_sets=plan.bed_sets, alpha=plan.alpha, key_added=f"{key}_bed_sets")
    return keys


def _with_unplaced(study: AnnData, key: str, tests: pd.DataFrame) -> pd.DataFrame:
    """Add the probes that have no coordinates, which only BED has no row for."""
    result = Result.read(study, key)
    if result.has_regions or (others := unplaced(study, result, key)).empty:
        return tests
    others = others.assign(probe_id=others.index, n_cpgs=1).set_axis(study.var_names.get_indexer(others.index))
    table = pd.concat([pd.DataFrame(tests).astype({"Start": "Int64", "End": "Int64"}), others])
    table = table.sort_values("neg_log10_p", ascending=False, kind="stable")
    table.attrs = tests.attrs
    return table


def write(data: Data, keys: list[str], folder: Path, plan: Plan) -> None:
    """Write the study, each result's tables and its hits as BED, the figures and the report."""
    study = modality(data, None, keys[0])
    for key in keys:
        with quietly():
            tests = get.regions(study, key)
        if not plan.all_groups:
            io.write_regions(_with_unplaced(study, key, tests), folder / f"{key}.tsv")
        io.write_regions(tests[tests["padj"] < plan.alpha], folder / f"{key}.bed")
        del tests
        if plan.genes is not None or "gene" in study.var or data is not study:
            genes = get.genes(data, key, **plan.some("alpha", "genes", "promoter"), genome=build_of(study))
            io.write_regions(genes, folder / f"{key}_genes.tsv")
        if plan.gene_sets is not None:
            terms = study.uns[f"{key}_enrichment"]["terms"]
            write_text(terms.reset_index(names="set"), folder / f"{key}_enrichment.tsv")
        if plan.bed_sets:
            terms = study.uns[f"{key}_bed_sets"]["terms"]
            write_text(terms.reset_index(names="set"), folder / f"{key}_bed_sets.tsv")
    if plan.cell_fractions is not None:
        write_text(
            pd.DataFrame(study.obsm["cell_fractions"]).reset_index(names="sample"), folder / "cell_fractions.tsv"
        )
    title = None
    if plan.all_groups:
        title = f"The levels of {plan.variable}"
        for key in dict.fromkeys(Result.read(study, key).params["compared_in"] for key in keys):
            table = get.comparisons(study, key)
            # A file gets the index as a column, unless it has that already.
            table.index = pd.Index(table["region" if "region" in table else "probe_id"])
            io.write_regions(table, folder / f"{key}.tsv")
    logger.info("Drawing the report.")
    pl.report(data, folder / "report.html", keys, title=title, alpha=plan.alpha, figures=folder, genes=plan.genes)
    write_h5ad(study, folder / "study.h5ad")
