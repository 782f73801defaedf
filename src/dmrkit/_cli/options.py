"""The options. This imports nothing heavy, so that help and mistakes are answered at once."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dmrkit._cli.repeat import NAME, Parser, name_or_path, path
from dmrkit._utils import __version__

type Add = Callable[..., object]

FORMATS = {
    "anndata": r"\.(h5ad|h5mu|zarr)$",
    "r": r"\.(rds|rda|rdata)$",
    "geo": r"series_matrix|^gse\d+$",
    "sumstats": r"\.bed(\.gz)?$",
    "bisulfite": r"\.cov(\.gz)?$",
    "idat": r"\.idat(\.gz)?$",
    "matrix": "",
}
"""By the pattern of a file's name."""

METHODS = [
    "blockfinder",
    "bumphunter",
    "combp",
    "comethdmr",
    "diff_variance",
    "dmrcate",
    "dmrff",
    "ewas",
    "gbdmr",
    "globalp",
    "probe_lasso",
    "rda_region",
    "rda_scan",
    "region_mean",
    "scan",
    "seqlm",
    "sliding_window",
]
"""The registered methods, for the help, which would have to wait for seconds to import them."""


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _terms(text: str) -> list[str]:
    """Split names and formulas at their commas, but not at those of a formula's own, as in ``~ bs(age, df=4)``."""
    terms: list[str] = []
    for part in text.split(","):
        last = re.sub("`[^`]*`", "", terms[-1]).strip() if terms else ""
        if last.startswith("~") and (last.count("(") > last.count(")") or "`" in last):
            terms[-1] += "," + part
        else:
            terms.append(part)
    return [term.strip() for term in terms if term.strip()]


def _pair(text: str) -> tuple[int, int]:
    if len(parts := _names(text)) != 2 or not all(map(str.isdecimal, parts)):
        raise argparse.ArgumentTypeError(f"give the bases upstream and downstream, as in 2000,500, not {text!r}")
    return int(parts[0]), int(parts[1])


def _places(add: Add) -> None:
    add(
        "--probes",
        type=name_or_path,
        action="append",
        default=[],
        metavar="P",
        help="a manifest or a table of positions, or 27k, 450k, epic, epicv2, msa or mouse; once for each array",
    )
    add("--genome", metavar="G", help="the build of those positions, such as hg19")


def _study(command: argparse.ArgumentParser) -> None:
    """Add what reads a study."""
    add = command.add_argument_group("input").add_argument
    add(
        "betas",
        type=name_or_path,
        nargs="+",
        metavar="BETAS",
        help="a folder of IDAT files; a matrix, h5ad, h5mu, zarr, R or GEO file; or one file of counts per sample",
    )
    add("--samples", type=path, metavar="S", help="a table with a row per sample")
    _places(add)
    add("--format", choices=FORMATS, help="what BETAS is, if its name does not say")
    add("--scale", choices=["beta", "m", "linear"], help="what its values are (default: betas)")
    add("--sample-id", metavar="COLUMN", help="the column of S to join by, if several could be")
    add("--probes-in", choices=["rows", "columns"], help="which way the matrix lies, if its ids do not show it")
    add("--positions-from", type=int, choices=[0, 1], help="where positions count from, if the file leaves that open")
    add("--name", help="the object to take from an R file, or the sheet from a workbook")
    add("--assay", help="the assay to take from an experiment in an R file")
    add("--store", type=path, metavar="ZARR", help="a new store to keep the values in, for a study beyond memory")

    add = command.add_argument_group("arrays").add_argument
    add("--sex", metavar="COLUMN", help="the recorded sex (default: a column called sex or gender)")
    add("--person", metavar="COLUMN", help="which samples have one person's DNA (default: --subject, or none do)")
    add("--drop", choices=["none", "failed", "flagged"], help="samples to leave out after the checks (default: failed)")
    add(
        "--normalize",
        type=_names,
        metavar="A,B",
        help="of type2, functional and quantile, or none (default: type2,functional for IDAT files, else none)",
    )

    add = command.add_argument_group("sequencing").add_argument
    add("--min-depth", type=int, metavar="N", help="a value with fewer reads is missing (default: 1)")
    add("--context", choices=["CG", "CHG", "CHH", "CH", "all"], help="the cytosines to read (default: CpGs)")
    add("--modification", metavar="CODE", help="what to read from bedMethyl, such as 5hmC (default: 5mC)")

    add = command.add_argument_group("filters").add_argument
    add("--max-missing", type=float, metavar="SHARE", help="drop probes that miss more (default: 0.05; counts: 0.5)")
    add("--drop-sex", action="store_true", help="drop the probes on the sex chromosomes")
    add(
        "--mask",
        type=name_or_path,
        nargs="?",
        const="masked",
        metavar="M",
        help="drop the probes that a file of ids, a BED file or a column of P marks (default: a named array's mask)",
    )
    add("--trim", type=float, metavar="IQR", help="remove values this many interquartile ranges beyond the quartiles")


def _cell_fractions(add: Add, purpose: str) -> None:
    add(
        "--cell-fractions",
        type=name_or_path,
        metavar="REFERENCE",
        help=f"{purpose}: blood, blood12_450k, blood12_epic, cord_blood, brain, or a file",
    )


def _design(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("design").add_argument
    add("--variable", metavar="V", help="the column to test, or a formula in quotes, such as '~ er:age'")
    add("--covariates", type=_terms, default=[], metavar="A,B", help="the columns or formulas to adjust for")
    add("--factor", type=_names, default=[], metavar="A,B", help="columns whose numbers are codes of categories")
    add("--group", metavar="LEVEL", help="the level to compare with the reference (default: all, jointly)")
    add("--reference", metavar="LEVEL", help="the baseline level, or rest for all others (default: the first)")
    add("--contrast", metavar="WEIGHTS", help="levels with weights that sum to 0, such as b=0.5,c=0.5,a=-1")
    add("--subject", metavar="ID", help="the column that marks paired or repeated samples")
    add("--comparison", choices=["within", "between"], help="compare at this level alone (default: all samples)")
    add("--as-is", type=_names, default=[], metavar="A,B", help="columns in which -9, unknown and the like are real")
    _cell_fractions(add, "also adjust for cell types")
    add("--sva", action="store_true", help="also adjust for surrogate variables")
    add("--n-sv", type=int, metavar="N", help="with --sva, how many (default: estimated)")
    add("--batch", type=_names, default=[], metavar="A,B", help="with --sva, the columns that are technical")
    add("--controls", metavar="COLUMN", help="with --sva, the column of P that is True for negative-control probes")
    add("--tied", choices=["remove", "keep"], help="with --sva, what to do with hidden variation that is tied to V")
    add("--inference", choices=["calibrated", "published"], default="calibrated", help="(default: %(default)s)")
    add("--seed", type=int, default=0, help="of the permutations (default: %(default)s)")
    add("--jobs", type=int, metavar="N", help="threads (default: all cores)")


class _Methods(argparse.Action):
    def __call__(self, _: argparse.ArgumentParser, options: argparse.Namespace, values: Any, __: object = None) -> None:
        options.methods = [name for names in values for name in names]


def _hits(command: argparse.ArgumentParser, methods: str) -> tuple[Add, Add]:
    """Add what finds hits and describes them, and return how to add more of each."""
    analysis = add = command.add_argument_group("analysis").add_argument
    add("--methods", action=_Methods, type=_names, nargs="+", default=[], metavar="M", help=methods)
    add("--error-rate", choices=["fwer", "fdr"], help="what padj is (default: fdr for probes, mostly fwer for regions)")
    add("--alpha", type=float, default=0.05, help="a hit has a padj below this (default: %(default)s)")

    add = command.add_argument_group("genes").add_argument
    add("--genes", type=path, metavar="GTF", help="genes to annotate with (default: those in P)")
    add("--promoter", type=_pair, metavar="UP,DOWN", help="with --genes, its bases around a start (default: 1500,500)")
    add("--islands", type=path, metavar="BED", help="CpG islands (default: those in P)")
    add("--features", type=path, metavar="BED", help="your own features, such as enhancers")
    add(
        "--gene-sets",
        type=name_or_path,
        metavar="SETS",
        help="test for enrichment: a GMT file, go, go_mf, go_cc or kegg (KEGG needs a licence for commercial use)",
    )
    add("--bed-sets", type=path, metavar="BED", help="test for enrichment: a BED file, or a folder of them")
    return analysis, add


def make_parser() -> Parser:
    """Return the parser of all commands."""
    parser = Parser(prog="dmrkit", description="Find differentially methylated regions.")
    parser.add_argument("--version", action="version", version=__version__)
    commands, again = parser.add_subparsers(dest="command", required=True), f"%(prog)s @{NAME} repeats an earlier run."
    simulated = commands.add_parser("demo", help="analyse a simulated study and compare the hits with the truth")
    run = commands.add_parser("run", help="analyse a study, and write tables, figures and a report", epilog=again)
    qc = commands.add_parser("qc", help="check a study's samples and draw its PCA, with nothing to test", epilog=again)
    summarize = commands.add_parser("summarize", help="write a cohort's table of probes, for a meta-analysis")
    meta = commands.add_parser("meta", help="combine cohorts' tables, and find regions in the result", epilog=again)
    simulated.add_argument("--out", type=Path, help="the output folder (default: a new one, such as dmrkit-demo)")
    summarize.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .tsv, .tsv.gz or .csv file")
    summarize.add_argument("--effect", choices=["beta", "m"], default="beta", help="its scale (default: %(default)s)")
    for command in (run, qc, meta):
        command.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output folder")
    for command in (simulated, run, qc, summarize, meta):
        command.add_argument("--overwrite", action="store_true", help="replace what an earlier run wrote there")
    for command in (run, summarize):
        _study(command)
        _design(command)
    _study(qc)
    _cell_fractions(qc.add_argument_group("cell types").add_argument, "estimate their fractions")

    add, about_genes = _hits(run, f"of {', '.join(METHODS)} (default: scan, dmrff, gbdmr)")
    add(
        "--all-groups",
        action="store_true",
        help="compare each level with --reference, which may be a level, pairs, or rest (the default)",
    )
    add("--min-delta", type=float, metavar="BETA", help="test whether the change in beta exceeds this, such as 0.1")
    add(
        "--region",
        type=name_or_path,
        nargs="+",
        action="extend",
        default=[],
        metavar="R",
        help="test by RDA: chr:start-end, a BED file, or a column of P",
    )
    about_genes(
        "--expression", type=path, metavar="E", help="genes x samples of log expression (default: that of an h5mu)"
    )

    add = meta.add_argument_group("cohorts").add_argument
    add("tables", type=path, nargs="+", metavar="TABLE", help="each cohort's probe ids, effects and standard errors")
    add("--model", choices=["fixed", "random"], default="fixed", help="(default: %(default)s)")
    add(
        "--test",
        choices=["moderated", "adhoc", "z"],
        default="moderated",
        help="of --model random (default: moderated)",
    )
    add("--empirical-null", action="store_true", help="correct for bias and inflation, as bacon does")
    add("--candidates", action="store_true", help="the tables' CpGs were chosen without looking at their results")
    add("--rescale", action="append", default=[], metavar="NAME=FACTOR", help="multiply a cohort's effects")
    _places(add)
    _hits(meta, "of combp and dmrcate (default: both)")
    parser.commands = dict(commands.choices)
    return parser
