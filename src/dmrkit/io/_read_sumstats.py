"""The results of an association study that was run elsewhere."""

from collections.abc import Mapping
from decimal import Decimal
from os import PathLike
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from anndata.utils import make_index_unique

from dmrkit._core.params import Params
from dmrkit._core.tables import PValues
from dmrkit._genome.builds import check_same_build, required_build
from dmrkit._genome.coordinates import Genome
from dmrkit._inference import tails
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.student import error_of
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.bed import bed_places, open_bed
from dmrkit.io._annotation.read_manifest import cytosines
from dmrkit.io._assemble import build_for, with_coordinates
from dmrkit.io._reconcile import ContradictionError, Significance, Tests, reconcile
from dmrkit.io._summaries import UNKNOWN_CONTRAST, probe_tests, without_samples
from dmrkit.io._table.cells import NUMBER, to_numbers
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.names import CHROMOSOME, ONE_BASED, counts_from_zero, find, is_unnamed
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import Source, open_table

# As limma, minfi, meffil, CpGassoc, DSS, METAL and the EWAS Catalog name them. limma's B is no estimate.
_NAMES = {
    "pvalue": ("pvalue", "pval", "p", "pvalues", "pvals", "rawp", "prt", "prz"),
    "estimate": ("estimate", "logfc", "effect", "effectsize", "beta", "coefficient", "coef", "logor", "loghr", "diff"),
    "se": ("se", "stderr", "stderror", "standarderror", "coefficientse", "secoef", "diffse"),
    "statistic": ("statistic", "t", "tstatistic", "tstat", "tvalue", "z", "zscore", "zvalue", "stat"),
    "neg_log10_p": ("neglog10p", "log10p", "log10pvalue", "mlog10p", "minuslog10p"),
    "delta_beta": ("deltabeta",),
    "n": ("n", "nsamples", "samplesize", "totalsamplesize", "nobs"),
    "df": ("df", "dftotal", "dfresidual"),
    # The sampling errors in dmrkit's own tables, which tell how much cohorts differ.
    "se_ols": ("seols",),
    "se_wald": ("sewald",),
    "se_robust": ("serobust",),
    "df_robust": ("dfrobust",),
}
# These are stored as they are, where a table has them.
_KEPT = ("n", "se_ols", "se_wald", "se_robust", "df_robust")
# What these names mean is sure only beside METAL's MarkerName. Its log(P) has the base 10.
_METAL_NAMES = {"neg_log10_p": ("logp",), "n": ("weight",)}
_BED_PVALUE = 3
# Two samples against two have two degrees of freedom.
_FEWEST_DF, _MOST_SAMPLES_PER_DF = 1.9, 20


def _column(table: Table, role: str, given: str | int | None) -> int | None:
    if given is None:
        is_metal = table.find(["markername"]) is not None
        return table.find(_NAMES[role] + (_METAL_NAMES.get(role, ()) if is_metal else ()))
    if isinstance(given, int) and 1 <= given <= len(table.header):
        return given - 1
    if given not in table.header:
        raise ValueError(f"{role}={given!r} is not a column of {table.name}, which has {listing(table.header, 20)}.")
    return table.header.index(given)


def _places(table: Columns, *, bed: bool, zero_based: bool | None) -> pd.DataFrame:
    """Return the coordinates in the table itself."""
    if bed:
        places = bed_places(table)
        places["Start"] -= (zero_based is False) | (places["Start"] == places["End"])
        Genome.of(places)
        return places.astype({"Chromosome": "category", "Start": np.int64, "End": np.int64})
    header = table.header
    chromosome, start = find(header, CHROMOSOME), find(header, (*ONE_BASED, "bp", "start", "chromstart"))
    if chromosome is None or start is None:
        raise ValueError(f"{table.name} has no positions among {listing(header, 20)}. Pass a manifest as probes=.")
    if zero_based is None:
        zero_based = counts_from_zero(header, start)
    if zero_based is None:
        raise ValueError(f"{header[start]!r} in {table.name} may count from 0 or from 1. Say which with zero_based=.")
    return cytosines(table.text(chromosome).replace(["0", "chr0"], None), table.positions(start) - (not zero_based))


def _written_log_p(cells: pd.Series, table: Table, ids: pd.Index) -> Floats:
    """Return the logarithms of a column of p-values; from their digits where no float can hold them, as for 1e-400."""
    text = cells.astype("str").str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    if cells.dtype.kind == "f":
        p = cells.to_numpy(float, na_value=np.nan)
    else:
        p = to_numbers(pa.array(text), ".", table.name, ids, [table.header[cells.name]])
    if (invalid := (p < 0) | (p > 1)).any():
        raise ValueError(
            f"p-values lie in [0, 1], but {table.name} has {p[invalid][0]:g} for {ids[invalid][0]!r}. Name their "
            "column with pvalue=."
        )
    with np.errstate(divide="ignore"):
        log_p = np.log(p)
    tiny = p < np.finfo(float).tiny
    log_p[tiny] = [float(Decimal(cell).copy_abs().ln()) for cell in text[tiny]]
    return log_p


def _significance(written_log_p: Floats, log10_p: Floats) -> Significance:
    """Return a table's p-values, from its column of their logarithms if that is complete."""
    if np.isnan(log10_p).sum() <= np.isnan(written_log_p).sum():
        return Significance.of_log10(log10_p)
    return Significance.of_p(np.where(np.isnan(log10_p), written_log_p, -np.log(10) * np.abs(log10_p)))


def _directions(content: Columns) -> Floats:
    """Return 1 or -1 where METAL's column Direction shows that all cohorts have that sign, and else NaN."""
    if (column := find(content.header, ["direction"])) is None:
        return np.full(len(content.cells), np.nan)
    signs = content.text(column).fillna("")
    up, down = (signs.str.contains(sign, regex=False).to_numpy(bool) for sign in "+-")
    return np.where(up == down, np.nan, np.where(up, 1.0, -1.0))


def _reconciled(
    content: Columns,
    numbers: dict[str, Floats],
    effects: dict[int | None, Floats],
    given: Significance,
    used: list[int],
) -> tuple[int | None, Tests]:
    """Return the first of the columns of ``effects`` that agrees with the rest of the table, and the tests with it."""
    problems, direction = [], _directions(content)
    for column, estimate in effects.items():
        try:
            return column, reconcile(estimate, numbers["se"], numbers["statistic"], given, numbers["df"], direction)
        except ContradictionError as problem:
            problems.append(problem)
    raise ValueError(
        f"The columns {listing((content.header[j] for j in used), 8)} of {content.name} do not agree: {problems[0]}. "
        "Effects have to be differences, slopes, or the logarithms of odds or hazard ratios; not the ratios, "
        "nor mean betas. Name the right columns to io.read_sumstats with estimate=, se= and pvalue=, or mend them. To "
        "find regions, the p-values are enough."
    )


def _check_degrees_of_freedom(df: float, n: Floats, name: str) -> None:
    """Raise if statistics give their p-values only as a t of fewer degrees of freedom than the study can have."""
    n_samples = np.nanmedian(n) if np.isfinite(n).any() else 0
    if df < max(_FEWEST_DF, n_samples / _MOST_SAMPLES_PER_DF):
        raise ValueError(
            f"The statistics and p-values of {name} do not agree, unless its tests have only {df:.2g} degrees of "
            "freedom. The p-values may be adjusted ones, or the errors those of another model. Name the right columns "
            "to io.read_sumstats with estimate=, se= and pvalue=, or add a column df if there are so few."
        )


def _table_of(tests: Tests, numbers: dict[str, Floats]) -> pd.DataFrame:
    """Return the table that is stored."""
    state = np.where(np.isnan(tests.log_p), status.NO_STATISTIC, status.OK).astype(np.int8)
    table = probe_tests(tests.estimate, tests.error, tests.statistic, tests.log_p, numbers["delta_beta"], state)
    margin = tails.t_critical([tests.df]) * error_of(tests.estimate, tests.error, tests.statistic)
    # The p-value may be of another test than Wald's, and no interval may contradict it.
    p_values = PValues(tests.log_p, table["fwer"].to_numpy(), table["fdr"].to_numpy(), "fdr_bh", len(state))
    margin = np.where(np.isnan(margin), np.nan, np.asarray(with_intervals(p_values, tests.estimate, margin).margin))
    table = table.assign(ci_low=tests.estimate - margin, ci_high=tests.estimate + margin)
    if not np.array_equal(tests.error, numbers["se"], equal_nan=True):
        table["se_written"] = numbers["se"]
    return table.assign(**{role: numbers[role] for role in _KEPT if not np.isnan(numbers[role]).all()})


def read_sumstats(
    source: Source,
    *,
    probes: Source | None = None,
    genome: str | None = None,
    pvalue: str | int | None = None,
    estimate: str | int | None = None,
    se: str | int | None = None,
    contrast: str = UNKNOWN_CONTRAST,
    zero_based: bool | None = None,
) -> AnnData:
    r"""Read a table with a row per probe, as limma, meffil or METAL write it, or comb-p's BED input.

    Effects, errors, statistics and p-values are compared, and it is an error if they contradict one another, as odds
    ratios in place of their logarithms do. What rounding has taken from one of them is restored from the others.

    Parameters
    ----------
    source
        A file or DataFrame with two-sided p-values, or with estimates and their standard errors, whose ratio is then
        taken as normal, or as Student's t if there is a column ``df``.
        It has probe ids, coordinates, or both. A file that ends in ``.bed`` or ``.bed.gz`` has
        chromosome, start and end first, and the p-values fourth unless its header names them.
    probes
        A manifest or table of coordinates, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`read_manifest`.
    genome
        The build of the coordinates, such as ``"hg19"``. It is never guessed.
    pvalue
        The name or the number, from 1, of the column of p-values, if it has none of the usual names.
    estimate
        The name or number of the column of effects.
    se
        The name or number of the column of standard errors.
    contrast
        What was tested, for the titles of plots. Columns ``contrast``, ``effect_scale`` and ``genome`` are read too.
    zero_based
        Whether the table's own positions count from 0, where it leaves that open.

    Returns
    -------
    An AnnData without samples, whose tests are in ``varm["ewas"]`` as those of :func:`dmrkit.tl.ewas` are.
    :func:`~dmrkit.tl.combp`, :func:`~dmrkit.tl.dmrcate` and the plots of results work on it.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("limma.csv").write_text("probe,logFC,P.Value\ncg00000029,1.2,0.0001\ncg00000108,-0.1,0.6\n")
    >>> results = dk.io.read_sumstats("limma.csv", contrast="case vs control")
    >>> results.varm["ewas"][["estimate", "pvalue", "padj"]]
                estimate  pvalue    padj
    cg00000029       1.2  0.0001  0.0002
    cg00000108      -0.1  0.6000  0.6000
    """
    given = {"pvalue": pvalue, "estimate": estimate, "se": se}
    return read_tests(source, probes=probes, genome=genome, given=given, contrast=contrast, zero_based=zero_based)


def _stated(content: Columns, name: str) -> str | None:
    """Return the one value of a column that describes the whole table."""
    values = [] if (j := find(content.header, [name])) is None else content.text(j).dropna().unique()
    return str(values[0]) if len(values) == 1 else None


def read_tests(
    source: Source,
    *,
    probes: Source | None = None,
    genome: str | None = None,
    given: Mapping[str, str | int | None] = MappingProxyType({}),
    contrast: str = UNKNOWN_CONTRAST,
    zero_based: bool | None = None,
    placed: bool = True,
) -> AnnData:
    """Read summary statistics, whose own positions are left out unless they are to be ``placed``."""
    pvalue = given.get("pvalue")
    bed = isinstance(source, str | PathLike) and str(source).lower().endswith((".bed", ".bed.gz"))
    table = open_bed(Path(str(source)).expanduser()) if bed else open_table(source, "summary statistics")
    columns = {role: j for role in _NAMES if (j := _column(table, role, given.get(role))) is not None}
    if bed and table.header[0] == "1" and len(table.header) > _BED_PVALUE:
        if pvalue is None and not all(map(NUMBER.fullmatch, table.shown(_BED_PVALUE)[:1])):
            raise ValueError(f"Column 4 of {table.name} holds no p-values. Give the number of theirs, as in pvalue=5.")
        columns.setdefault("pvalue", _BED_PVALUE)
    if pvalue is not None:
        columns.pop("neg_log10_p", None)
    if not ({"pvalue", "neg_log10_p"} & columns.keys() or {"estimate", "se"} <= columns.keys()):
        raise ValueError(
            f"{table.name} has no p-values, nor an estimate and its error, among {listing(table.header, 20)}. Rename "
            "them to pvalue, estimate and se, or name them to io.read_sumstats with pvalue=, estimate= and se=."
        )
    key, located = (
        table.probe_column(("markername", "name", "id")),
        placed and (bed or table.find(CHROMOSOME) is not None),
    )
    if key is None and is_unnamed(table.header[0]) and not table.is_counter(0):
        key = 0
    if key is None and (probes is not None or not located):
        raise ValueError(f"{table.name} has no column of probe ids among {listing(table.header, 20)}.")
    used, p_column = sorted(set(columns.values())), columns.pop("pvalue", None)
    columns = {role: j for role, j in columns.items() if j != p_column}
    # "beta" may be an effect or a mean, so every column that is named like an effect is tried.
    effect_columns = [columns["estimate"]] if "estimate" in columns else []
    if given.get("estimate") is None:
        named = (table.find([name]) for name in _NAMES["estimate"])
        effect_columns += [j for j in named if j is not None and j not in used and table.is_fractional(j)]
    numeric = sorted({*columns.values(), *effect_columns})
    others = sorted(set(range(len(table.header))) - set(numeric), key=lambda j: (j != key, table.is_counter(j), j))
    content = table.read(others, numeric)
    cells, values = content.cells, content.numbers

    if located and probes is None and (own := _stated(content, "genome")):
        check_same_build(genome, own, table.name)
        genome = own
    build = build_for(probes, genome) if probes is not None else required_build(genome) if located or genome else None
    var = pd.DataFrame(index=cells.index if key is None else content.ids(key, "probe ids"))
    if probes is not None:
        var = with_coordinates(var, probes, str(build))
    elif located:
        var = _places(content, bed=bed, zero_based=zero_based).set_axis(var.index)
    if key is None:
        names = var["Chromosome"].astype("str") + ":" + (var["Start"] + 1).astype("str")
        var.index = make_index_unique(pd.Index(names.fillna("unplaced"), dtype=object)).astype("str")

    numbers = {
        role: values[numeric.index(columns[role])] if role in columns else np.full(len(var), np.nan) for role in _NAMES
    }
    infinite = np.isinf([numbers[role] for role in _NAMES if role not in ("df", "se_wald")]).any(axis=0)
    if (invalid := infinite | (numbers["se"] < 0)).any():
        raise ValueError(f"{table.name} has infinite values or negative errors for {listing(var.index[invalid])}.")
    written = numbers["pvalue"] if p_column is None else _written_log_p(cells[p_column], table, var.index)
    effects: dict[int | None, Floats] = {j: values[numeric.index(j)] for j in effect_columns}
    significance = _significance(written, numbers["neg_log10_p"])
    chosen, tests = _reconciled(content, numbers, effects or {None: numbers["estimate"]}, significance, used)
    # dmrkit's p-values from permutations are those of no t.
    if "df" not in columns and table.find(["extrapolated"]) is None:
        _check_degrees_of_freedom(tests.df, numbers["n"], table.name)
    if np.isnan(tests.log_p).all():
        raise ValueError(f"All p-values of {table.name} are missing.")
    used = [chosen if chosen is not None and j in effect_columns else j for j in used]
    logger.info("Read %d probes from %s, columns %s.", len(var), table.name, listing(table.header[j] for j in used))
    contrast = (contrast == UNKNOWN_CONTRAST and _stated(content, "contrast")) or contrast
    params: Params = {"tool": "read_sumstats", "contrast": contrast, "inference": "as given"}
    if effect := _stated(content, "effectscale"):
        params["effect"] = effect
    return without_samples(var, _table_of(tests, numbers), build, params)
