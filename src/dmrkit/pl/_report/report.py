"""All results of a study in one HTML file."""

import json
import platform
from collections.abc import Mapping
from importlib import resources
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, build_of, modality
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import Names, as_list
from dmrkit._utils import __version__
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.files import replacing
from dmrkit._utils.log import quietly
from dmrkit.io._annotation.genes import read_genes
from dmrkit.io._table.tables import Source
from dmrkit.pl._expression import placed_expression
from dmrkit.pl._report import crude, handling, methods, quality, samples, summary, tables, variances
from dmrkit.pl._report.explorer import explore
from dmrkit.pl._report.figures import Figures
from dmrkit.pl._report.genes import with_genes
from dmrkit.pl._report.packing import packed, plotting_library
from dmrkit.pl._report.wording import counted_unit
from dmrkit.pl._tests import stored_tests

_LIBRARIES = ("anndata", "numpy", "scipy", "numba")


def _enrichments(adata: AnnData, key: str) -> list[str]:
    """Return the tests of sets of genes or regions that were made from today's run of a result."""
    checksum = Result.read(adata, key).details.get("checksum")

    def is_from_this_run(other: Result) -> bool:
        return other.params["key"] == key and other.details.get("source_checksum") == checksum

    stored = [*result_keys(adata, "enrich"), *result_keys(adata, "enrich_regions")]
    return [name for name in stored if is_from_this_run(Result.read(adata, name))]


def _methods(adata: AnnData, results: Mapping[str, Result], enriched: list[Result], alpha: float) -> list[str]:
    """Return the paragraphs that say what was done: to the data, in the tests, and with the hits."""
    releases = " and ".join(dict.fromkeys(result.version for result in results.values())) or __version__
    build = f", on genome build {build_of(adata)}" if build_of(adata) else ""
    opening = f"The data were analysed with dmrkit {releases} in Python {platform.python_version()}{build}."
    params = [result.params for result in results.values()]
    surrogates = {name: found for each in results.values() for name, found in crude.surrogates_of(adata, each).items()}
    paragraphs = [
        [opening, *quality.preprocessing(adata), *handling.filters(adata, params[0] if params else Params())],
        methods.paragraph(surrogates.values(), results, alpha, counted_unit(adata)),
        handling.biology(params, [result.params for result in enriched if result.tool == "enrich"]),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def _of_results(
    figures: Figures, results: Mapping[str, Result], n_top: int, genes: pd.DataFrame | None
) -> dict[str, Any]:
    """Return the parts of the page that are about tests."""
    data, adata, alpha = figures.data, figures.adata, figures.alpha
    enriched = {key: _enrichments(adata, key) for key in results}
    figures.save_for_paper(results, enriched, n_top, genes)
    explorer = explore(data, adata, results, genes, alpha)
    compared = {key: crude.compare(data, adata, figures.mod, result, alpha) for key, result in results.items()}
    unadjusted = {key: one for key, one in compared.items() if one is not None}
    return {
        "compared": summary.compared(data, adata, results, explorer.content["chromosomes"]),
        "found": summary.found(explorer.loci, alpha),
        "by_method": summary.by_method(results, unadjusted, alpha),
        "concerns": summary.doubtful_tests(adata, results, unadjusted, explorer.loci),
        "loci": explorer.loci,
        "table": explorer.table,
        "content": packed(json.dumps(explorer.content, separators=(",", ":"), allow_nan=False).encode()),
        "library": plotting_library(),
        "names": list(results),
        "in_betas": any("beta" in entry["effect"] for entry in explorer.content["results"]),
        "variances": {key: note for key, result in results.items() if (note := variances.note(result.params))},
        "crude": {key: one.table for key, one in unadjusted.items() if one.table},
        "closer_looks": [image for key, one in results.items() for image in figures.closer_looks(key, one, n_top)],
        "sets": [(key, tables.enrichment_rows(Result.read(adata, name))) for key in results for name in enriched[key]],
    }


def _page(
    figures: Figures, results: Mapping[str, Result], n_top: int, genes: pd.DataFrame | None, title: str | None
) -> str:
    adata = figures.adata
    first = next(iter(results.values()), Result())
    tests = _of_results(figures, results, n_top, genes) if results else None
    components = samples.components(figures, first.params)
    fractions = samples.fractions(figures, first.params)
    outliers = components["outliers"] if components else pd.Series()
    counts, dropped = tables.usage(adata, first.params, first.probes.get("status"))
    enriched = [Result.read(adata, name) for key in results for name in _enrichments(adata, key)]

    folder = resources.files("dmrkit.pl._report").joinpath("page")
    loader = jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.get_template("report.html").render(
        title=title or summary.title(results),
        shape=adata.shape,
        tests=tests,
        doubts=summary.doubtful_samples(adata, results, outliers),
        concerns=[concern for part in (components, fractions, tests) if part for concern in part["concerns"]],
        quality=quality.section(figures),
        counts=counts,
        dropped=dropped,
        depth=samples.depth(figures, first.params),
        components=components,
        fractions=fractions,
        methods=_methods(adata, results, enriched, figures.alpha),
        versions=", ".join(
            [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)]
        ),
    )


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(100).strip().lower()
    return not start or start.startswith((b"<!doctype html", b"<html"))


def _reportable(adata: AnnData) -> list[str]:
    """Return the results that test a variable along the genome."""
    results = {key: Result.read(adata, key) for key in result_keys(adata)}
    keys = [key for key, result in results.items() if len(result.probes) and "contrast" in result.params]
    return [key for key in keys if results[key].tool != "eqtm"] or keys


def report(
    data: Data,
    path: str | PathLike[str],
    keys: Names = (),
    *,
    alpha: float = 0.05,
    n_top: int = 4,
    title: str | None = None,
    figures: str | PathLike[str] | None = None,
    genes: Source | None = None,
    mod: str | None = None,
) -> None:
    """Write stored results as one HTML file that needs no network. An existing page is replaced.

    It opens with what was compared, what was found, and what is in doubt. One table has the loci of all results, and
    can be searched, filtered and saved. The best 500, and each result's own best 100, are drawn on a click, from
    summaries of the groups: the page holds no sample's methylation. Then come each result's Manhattan, volcano and QQ
    plots, enriched sets, the samples' checks, PCA and cell fractions, and the methods.

    A study without results gets the part on the samples alone.

    A result that is adjusted for surrogate variables is computed again without them, to show both numbers of hits.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    path
        The file to write.
    keys
        The results to show; by default all tests of a variable, which leaves out :func:`dmrkit.tl.eqtm`. The
        samples, probes and variables are described by the first.
    alpha
        A hit has a ``padj`` below this. The number of hits at the other error rate is given too.
    n_top
        How many biplots of RDA and forest plots of a meta-analysis to show. With ``figures``, so many regions are
        also saved, for each of the first four results that have them.
    title
        By default the contrast.
    figures
        An existing folder in which to save the figures as PDF files too, except those of the sample checks.
    genes
        Genes on the probes' build, as for :func:`dmrkit.tl.annotate`. By default a result has those that it was
        annotated with, or else those of the manifest or of a MuData's expression. A manifest's gene is drawn from
        its first probe to its last.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> dk.pl.report(adata, "report.html", n_top=1)
    """
    adata = modality(data, mod)
    check_between("alpha", alpha, 1e-300, 1)
    check_count("n_top", n_top, 0)
    keys = as_list(keys) or _reportable(adata)
    if not keys and not adata.n_obs:
        raise ValueError("There are no results to report, and no samples. Run a function of dmrkit.tl first.")
    for key in keys:
        current_result(data, adata, key)
    folder = None if figures is None else Path(figures).expanduser()
    transcripts = None if genes is None else read_genes(genes, build_of(adata))
    with replacing(path, _is_page) as temporary, quietly():
        if genes is None and "gene" not in adata.var and (measured := placed_expression(data, adata, None, None)):
            transcripts = read_genes(measured.transcripts, build_of(adata))
        results = {key: with_genes(data, adata, mod, key, stored_tests(adata, key, alpha), transcripts) for key in keys}
        page = _page(Figures(data, adata, mod, alpha, folder), results, n_top, transcripts, title)
        temporary.write_text(page, "utf-8")
