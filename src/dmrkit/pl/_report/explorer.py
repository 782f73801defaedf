"""The part of the page that can be explored: the loci, the genes and the plots, as data for its script."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, genome_of, placed_var
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import CHROMOSOME_SPACING, COLUMNS, region_text
from dmrkit._utils.text import rate_of
from dmrkit.pl._manhattan import chromosome_extents
from dmrkit.pl._report import tables
from dmrkit.pl._report.details import N_DRAWN, Details, bars_of, drawn_loci, hits_of
from dmrkit.pl._report.genes import gene_extents, gene_index
from dmrkit.pl._report.loci import Line, Loci, effect_name, placed_tests, question_of
from dmrkit.pl._report.overview import overview
from dmrkit.pl._report.packing import numbers
from dmrkit.pl._report.wording import counted_unit


class Explorer(NamedTuple):
    """The loci, for the script and for a reader without one."""

    loci: Loci
    content: dict[str, Any]
    table: tables.Table


def _line(adata: AnnData) -> Line | None:
    var = placed_var(adata)
    if not set(COLUMNS) <= set(var) or var["Start"].isna().all():
        return None
    genome = genome_of(adata)
    return Line(genome, genome.offsets)


def _sides(result: Result) -> list[str] | None:
    """Return the two levels between which a result's effect is a change in methylation, if it is that."""
    found = re.fullmatch(r"[^;]+?: ([^;]+) vs ([^;]+)", str(result.params["contrast"]))
    return list(found.groups()) if found and effect_name(result) == "Change in beta" else None


def _headings(described: list[dict[str, Any]], unit: str, *, are_hits: bool, has_genes: bool) -> dict[str, str]:
    """Name the table's columns. Those that would be the same in every row are left out."""
    questions, effects = ({one[name] for one in described} for name in ("question", "effect"))
    headings = {
        "position": "Position",
        "genes": "Genes",
        "nCpgs": f"{unit[0].upper()}{unit[1:]}s",
        "question": "Comparison",
    }
    headings |= {"effect": effects.copy().pop() if len(effects) == 1 else "Effect", "measure": "Kind of effect"}
    headings |= {"padj": "Adjusted p", "foundBy": "Found by" if are_hits else "Tested by"}
    left_out = ["question"] * (len(questions) == 1) + ["measure"] * (len(effects) == 1) + ["genes"] * (not has_genes)
    return {name: heading for name, heading in headings.items() if name not in left_out}


def _plain_table(loci: pd.DataFrame, content: dict[str, Any]) -> tables.Table:
    """Return the first loci as the script would show them."""
    described, chromosomes = pd.DataFrame(content["results"]), content["chromosomes"]
    positions = [
        ids
        if low < 0
        else region_text(chromosomes[low // CHROMOSOME_SPACING], *np.mod([low, high], CHROMOSOME_SPACING))
        for low, high, ids in zip(loci["low"], loci["high"], loci["ids"], strict=True)
    ]
    near = ("near " + loci["nearest"]).where(loci["nearest"] != "", "")
    finders = [", ".join(described["key"][int(number)] for number in own.split(";")) for own in loci["found_by"]]
    columns = {
        "position": positions,
        "genes": loci["genes"].str.replace(";", ", ").where(loci["genes"] != "", near).array,
        "nCpgs": loci["n_cpgs"].array,
        "question": described["question"].array[loci["result"]],
        "effect": loci["effect"].array,
        "measure": described["effect"].array[loci["result"]],
        "padj": loci["padj"].array,
        "foundBy": [own + "; may be a SNP" * flag for own, flag in zip(finders, loci["clumped"], strict=True)],
    }
    return tables.as_table(pd.DataFrame({heading: columns[name] for name, heading in content["headings"].items()}))


def _add_bars(pictures: dict[int, Any], loci: Loci, described: list[dict[str, Any]]) -> None:
    """Give each picture all hits of its comparison that are in view, also those of other loci."""
    leads = loci.table.loc[list(pictures)]
    origins = leads["low"].to_numpy() // CHROMOSOME_SPACING * CHROMOSOME_SPACING
    views = np.array([picture["view"] for picture in pictures.values()], np.int64).reshape(-1, 2).clip(0)
    for number, entry in enumerate(described):
        found = bars_of(loci.hits[loci.hits["result"] == number], origins + views[:, 0], origins + views[:, 1])
        for picture, lead, bars in zip(pictures.values(), leads["result"], found, strict=True):
            if bars and described[lead]["question"] == entry["question"]:
                picture.setdefault("bars", []).append({"result": number, "ends": bars})


def explore(
    data: Data, adata: AnnData, results: Mapping[str, Result], genes: pd.DataFrame | None, alpha: float
) -> Explorer:
    """Gather the results' loci, with the pictures of the best."""
    line = _line(adata)
    tests = [placed_tests(adata, result, line) for result in results.values()]
    loci = Loci.of(adata, results, tests, line, alpha)
    table, drawn = loci.table, drawn_loci(loci)
    extents = pd.DataFrame() if line is None else gene_extents(line, next(iter(results.values())), genes)
    chromosomes = None if line is None else chromosome_extents(line.genome, pd.DataFrame())

    details = None if line is None else Details(data, adata, line, extents)
    described = []
    pictures: dict[int, Any] = {}
    for number, (key, result) in enumerate(results.items()):
        entry: dict[str, Any] = {"key": key, "question": question_of(result), "effect": effect_name(result)}
        entry |= {"sides": _sides(result)}
        entry |= {"rate": rate_of(result.params["correction"]), "value": "Beta"}
        if result.params.get("scale") == "linear":
            entry["value"] = "Value"
        led = table.iloc[drawn].query(f"result == {number}").sort_values("low")
        legend: dict[str, Any] = {}
        if details is not None and len(led):
            legend, own = details.of_result(key, result, led)
            pictures |= own
        clickable = loci.hits[(loci.hits["result"] == number) & loci.hits["locus"].isin(drawn)]
        described.append(entry | legend | {"plots": overview(result, tests[number], clickable, chromosomes, alpha)})
    for locus, hits in hits_of(loci, drawn).items():
        pictures[locus]["hits"] = hits

    _add_bars(pictures, loci, described)

    unit = counted_unit(adata)
    content = {
        "alpha": alpha,
        "areHits": loci.are_hits,
        "nLoci": loci.n_loci,
        "build": None if line is None else line.genome.build,
        "chromosomes": [] if line is None else line.genome.chromosome.categories.tolist(),
        "unit": unit,
        "headings": _headings(described, unit, are_hits=loci.are_hits, has_genes=any("gene" in own for own in tests)),
        "results": described,
        "loci": {
            "chromosome": (table["low"] // CHROMOSOME_SPACING).tolist(),
            "first": (table["low"] % CHROMOSOME_SPACING + 1).tolist(),
            "width": (table["high"] - table["low"]).tolist(),
            "nCpgs": table["n_cpgs"].tolist(),
            "result": table["result"].tolist(),
            "effect": numbers(table["effect"]),
            "padj": numbers(table["padj"]),
            "clumped": np.flatnonzero(table["clumped"]).tolist(),
            "foundBy": table["found_by"].tolist(),
            **{name: table[name].tolist() for name in ("genes", "nearest", "ids")},
        },
        "pictures": pictures,
        "hasSamples": bool(adata.n_obs),
        "hasGeneExtents": genes is not None,
        "genes": gene_index(data, adata, results, tests, line, extents, alpha),
    }
    return Explorer(loci, content, _plain_table(table[:N_DRAWN], content))
