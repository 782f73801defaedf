"""All results of a study in one HTML file."""

import base64
import io
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from dmrkit._core.changes import beyond
from dmrkit._core.container import Data, Samples, build_of, modality
from dmrkit._core.depth import depth_profile, is_sequenced
from dmrkit._core.hits import region_members
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit._core.values import Values
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import Names, as_list, read_side
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.files import replacing
from dmrkit._utils.log import quietly
from dmrkit._utils.text import about_single_samples, found_at_both_rates, hits_by_rate, rate_of
from dmrkit.get._tables import ranked
from dmrkit.io._annotation.genes import read_genes
from dmrkit.io._summaries import COHORT_ESTIMATES
from dmrkit.io._table.tables import Source
from dmrkit.pl._enrichment import enrichment
from dmrkit.pl._forest import forest
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.pl._manhattan import manhattan
from dmrkit.pl._overlap import overlap
from dmrkit.pl._qq import qq
from dmrkit.pl._rda_biplot import rda_biplot
from dmrkit.pl._region import region
from dmrkit.pl._report import crude, handling, methods, quality, tables, variances
from dmrkit.pl._report.components import N_PROBES, draw_components, principal_components
from dmrkit.pl._report.depth import draw_depth
from dmrkit.pl._report.variables import Variables
from dmrkit.pl._tests import stored_tests

_MOST_ROWS, _ROWS_WITHOUT_HITS, _DPI = 500, 10, 110
# Closer looks are drawn for this many results, which keeps the file small enough to send.
_MOST_DETAILED = 4
_MOST_READS, _NARROW = 200, 6
_CRUDE = "hits without surrogate variables"
_LIBRARIES = ("anndata", "numpy", "scipy", "numba")


@dataclass(frozen=True)
class _Builder:
    data: Data
    adata: AnnData
    mod: str | None
    alpha: float
    folder: Path | None
    genes: pd.DataFrame | None

    def embed(self, name: str, figure: Figure) -> dict[str, object]:
        # Each saving would lay the figure out again, and draw it twice to do so.
        if layout := figure.get_layout_engine():
            # In a narrow figure the title wraps, and needs more room once it has.
            for _ in range(1 + (figure.get_figwidth() < _NARROW)):
                layout.execute(figure)
            figure.set_layout_engine(None)
        if self.folder is not None:
            with replacing(self.folder / f"{name}.pdf") as temporary:
                figure.savefig(temporary, dpi=300)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI)
        return {
            "name": name,
            "width": round(72 * figure.get_figwidth()),
            "png": base64.b64encode(buffer.getvalue()).decode(),
        }

    def draw(self, name: str, plot: Callable[..., object], key: Names, size: tuple[float, float]) -> dict[str, object]:
        figure = Figure(size, layout="constrained")
        plot(self.data, key, mod=self.mod, ax=figure.subplots())
        return self.embed(name, figure)

    def components(self, params: Params) -> dict[str, object] | None:
        used = self.adata.obs_names.isin(params.get("samples_used", []))
        if min(used.sum(), self.adata.n_vars) < 4:
            return None
        samples = Samples(self.data, self.adata)
        tested = read_side(samples, params.get("variable")).table
        adjusted = read_side(samples, params.get("covariates")).table
        modelled = pd.concat([tested, adjusted], axis=1)
        if modelled.empty:
            return None
        values = Values(self.adata, params["layer"], params["scale"], used.nonzero()[0])
        scores, shares = principal_components(values, self.adata.n_vars)
        variables = Variables.of(modelled[used], samples.obs()[used], params.get("subject"), scores, shares)
        figure = self.embed("pca", draw_components(self.data, self.adata, variables, scores, shares))
        return {"figure": figure, "notes": variables.notes()}

    def depth(self, params: Params) -> dict[str, object] | None:
        if not is_sequenced(self.adata):
            return None
        means, reaching = depth_profile(self.adata, _MOST_READS)
        try:
            column = variables_of(self.data, self.adata, params, None)
        except ValueError:
            # There are too many levels to colour.
            column = variables_of(self.data, self.adata, {}, None)
        groups, colours = as_groups(self.data, self.adata, column)
        rows = self.adata.obs_names.get_indexer(groups.index)
        own = pd.Series(means[rows], groups.index)
        listed = {"sample": groups.index, "group": groups.array, "mean depth": means[rows]}
        listed |= {f"share of sites with {n}+ reads": reaching[rows, n] for n in (1, 5, 10)}
        figure = self.embed("depth", draw_depth(reaching[rows], own, groups, colours))
        return {"figure": figure, "table": tables.as_table(pd.DataFrame(listed))}

    def section(self, key: str, n_top: int) -> dict[str, Any]:
        result = stored_tests(self.adata, key, self.alpha)
        params, stored, placed = result.params, result.tests, set(COLUMNS) <= set(self.adata.var)
        n_hits, unit = int((stored["padj"] < self.alpha).sum()), "regions" if result.has_regions else "probes"
        tests = ranked(self.adata, result, key) if placed else stored.assign(probe_id=stored.index)
        tests = tests.dropna(subset="padj").sort_values("neg_log10_p", ascending=False, kind="stable")
        if unit == "regions":
            # After slicing, some regions have no probe left to show.
            tests = tests[tests.index.isin(result.regions.index[region_members(result)[0]])]
        tests = tests.head(min(n_hits, _MOST_ROWS) or _ROWS_WITHOUT_HITS)
        overview = [("qq", partial(qq, alpha=self.alpha), (4.2, 3.8))] * (
            len(stored) >= _ROWS_WITHOUT_HITS or unit == "probes"
        )
        if placed and (params["tool"] != "rda_region" or overview):
            overview.insert(0, ("manhattan", partial(manhattan, alpha=self.alpha), (10, 3.8)))
        details: list[tuple[str, Callable[..., object], tuple[float, float]]] = []
        for rank, index in enumerate(tests.index[: min(n_top, n_hits or (params["tool"] == "rda_region"))], 1):
            if unit == "regions":
                locus = partial(region, region=int(index), alpha=self.alpha, genes=self.genes)
                details.append((f"region_{rank}", locus, (7.2, 6.2 if self.data is self.adata else 8.4)))
            elif COHORT_ESTIMATES in self.adata.varm:
                probe, height = tests["probe_id"][index], 2.1 + 0.3 * len(params["cohorts"])
                details.append((f"forest_{rank}", partial(_forest, probe), (7, height)))
            if params["tool"] == "rda_region":
                details.append((f"biplot_{rank}", partial(rda_biplot, region=int(index)), (7, 5.5)))
        for name in _enrichments(self.adata, key)[:1]:
            details.append(("enrichment", partial(_enrichment, name, self.alpha), (8, 6.5)))
        correction = params["correction"]
        beside = crude.compare(self.data, self.adata, self.mod, result, self.alpha)
        question = ", ".join(filter(None, [params["contrast"], beyond(params)]))
        summary = {"result": key, "contrast": question, "tests": int(result.details["n_tests"])}
        summary |= {_hits_at(rate, self.alpha): n for rate, n in hits_by_rate(stored, correction, self.alpha).items()}
        summary |= {"padj": rate_of(correction), _CRUDE: beside.n_hits if beside else None}
        return {
            "summary": summary | {"p-values": params["inference"]},
            "key": key,
            "n_hits": n_hits,
            "crude": beside,
            "found": f"{question}: {found_at_both_rates(stored, unit, correction, self.alpha)}.",
            "variances": variances.note(params),
            "single_samples": about_single_samples(params.get("single_samples", ())),
            "suspects": variances.warning(params),
            "caption": f"These are the best {len(tests):,} {unit}." if n_hits != len(tests) > 1 else "",
            "table": tables.test_rows(tests, correction),
            "overview": [self.draw(f"{key}_{name}", plot, key, size) for name, plot, size in overview],
            "details": [self.draw(f"{key}_{name}", plot, key, size) for name, plot, size in details],
        }


def _hits_at(rate: str, alpha: float) -> str:
    """Name a column of the summary."""
    return f"{100 * alpha:g}% {rate}"


def _summary(sections: list[dict[str, Any]], alpha: float) -> tables.Table:
    """Return a row for each result, with its hits at both error rates."""
    counts = [_hits_at(rate_of(correction), alpha) for correction in ("bonferroni", "fdr_bh")]
    columns = ["result", "contrast", "tests", *counts, "padj", _CRUDE, "p-values"]
    summary = pd.DataFrame([section["summary"] for section in sections], columns=columns)
    return tables.as_table(summary.astype(dict.fromkeys([*counts, _CRUDE], "Int64")).dropna(axis=1, how="all"))


def _enrichments(adata: AnnData, key: str) -> list[str]:
    """Return the tests of gene sets that were made from today's run of a result."""
    checksum = Result.read(adata, key).details.get("checksum")

    def is_from_this_run(other: Result) -> bool:
        return other.params["key"] == key and other.details.get("source_checksum") == checksum

    return [name for name in result_keys(adata, "enrich") if is_from_this_run(Result.read(adata, name))]


def _enrichment(name: str, alpha: float, data: Data, _: str, **where: Any) -> None:
    enrichment(data, name, alpha=alpha, **where)


def _forest(probe: str, data: AnnData, _: str, **where: Any) -> None:
    forest(data, probe, ax=where["ax"])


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

    It opens with what :func:`dmrkit.pp.check_samples` found, if that was run. It has the samples and probes used and
    dropped, the depth of sequencing, a PCA, each result's plots and a sortable table of its best 500 hits, the methods'
    agreement, and a paragraph on methods. Run :func:`dmrkit.tl.annotate` first for genes.

    A result that is adjusted for surrogate variables is computed again without them, to show both numbers of hits.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    path
        The file to write.
    keys
        The results to show; by default all. The samples, probes and variables are described by the first.
    alpha
        A hit has a ``padj`` below this. The number of hits at the other error rate is given too.
    n_top
        How many regions to draw, for each of the first four results that have them and for every RDA.
    title
        By default the contrast.
    figures
        An existing folder in which to save each figure as a PDF too, except that of the sample checks.
    genes
        Genes on the probes' build to draw below the regions, as for :func:`dmrkit.pl.region`.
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
    if not (keys := as_list(keys) or _reportable(adata)):
        raise ValueError("There are no results to report. Run a function of dmrkit.tl first.")
    results = {key: current_result(data, adata, key) for key in keys}
    params = {key: result.params for key, result in results.items()}
    first = params[keys[0]]
    folder = None if figures is None else Path(figures).expanduser()
    build = _Builder(data, adata, mod, alpha, folder, None if genes is None else read_genes(genes, build_of(adata)))
    detailed = [key for key in keys if results[key].has_regions][:_MOST_DETAILED]
    with replacing(path, _is_page) as temporary, quietly():
        sections = [
            build.section(key, n_top * (key in detailed or params[key]["tool"] in ("rda_region", "meta")))
            for key in keys
        ]
        counts, dropped = tables.usage(adata, first, results[keys[0]].probes["status"])
        alike = [key for key in keys if params[key]["contrast"] == first["contrast"] and "region" not in params[key]]
        used = {name: found for each in results.values() for name, found in crude.surrogates_of(adata, each).items()}
        steps = [*used.values(), *results.values()]
        enriched = [Result.read(adata, name).params for key in keys for name in _enrichments(adata, key)]
        described = [*quality.preprocessing(adata), *handling.filters(adata, first), *methods.paragraph(steps, alpha)]
        genome = build_of(adata)
        releases = " and ".join(dict.fromkeys(result.version for result in results.values()))
        opening = (
            f"The data were analysed with dmrkit {releases} in Python {platform.python_version()}"
            f"{f', on genome build {genome}' if genome else ''}."
        )
        template = resources.files("dmrkit.pl._report").joinpath("report.html").read_text("utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)]
        page = environment.from_string(template).render(
            title=title or first["contrast"],
            summary=_summary(sections, alpha),
            quality=quality.section(adata, partial(replace(build, folder=None).embed, "quality")),
            counts=counts,
            dropped=dropped,
            depth=build.depth(first),
            components=build.components(first),
            n_probes=N_PROBES,
            results=sections,
            agreement=alike[1:] and build.draw("overlap", partial(overlap, alpha=alpha), alike, (7.5, 4.6)),
            methods=[opening, *described, *handling.biology(params.values(), enriched)],
            versions=", ".join(versions),
        )
        temporary.write_text(page, "utf-8")
