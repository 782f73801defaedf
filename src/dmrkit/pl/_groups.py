"""Which samples are shown in which colour."""

from itertools import cycle

import pandas as pd
from anndata import AnnData
from natsort import natsorted

from dmrkit._core.container import Data, Samples
from dmrkit._core.params import Params
from dmrkit._design.terms import build_columns, read_side
from dmrkit._design.variables import blank_as_missing
from dmrkit._utils.text import label, listing
from dmrkit.pl._style import PALETTE

# Numbers with at most this many values are drawn as groups.
_FEW = 6
_MOST_GROUPS = 24
# The palette's yellow is too faint for lines on white.
_LEGIBLE = tuple("#8C6D31" if colour == "#F0E442" else colour for colour in PALETTE)
# These follow it, for the combinations of several variables.
_FURTHER = ("#332288", "#882255", "#999933", "#44AA99")
_THIRDS = ("#56B4E9", "#6E7781", "#D55E00")


def _tested_columns(samples: Samples, params: Params) -> pd.DataFrame:
    """Return every column that a result's test compares the samples by."""
    if params.get("event"):
        return samples.column(params["event"]).to_frame()
    if "variable" not in params:
        return pd.DataFrame({"Samples": "all"}, samples.adata.obs_names)
    table = read_side(samples, params["variable"]).table
    if "cell_type" not in params:
        return table
    # A change within a cell type is an interaction with its fraction.
    fractions = read_side(samples, params["fractions"]).table
    names = fractions.columns.str.replace("/", "_")
    own = (names == params["cell_type"]) | names.str.endswith(f"[{params['cell_type']}]")
    return table.join(fractions.loc[:, own])


def _drawable(column: pd.Series) -> pd.Series:
    """Return a measurement as floats, and anything else as categories."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > _FEW:
        return column.astype(float)
    if column.dtype != "category" and not pd.api.types.is_numeric_dtype(column):
        # This is the order of the model's levels: "day2" before "day10".
        column = column.astype(pd.CategoricalDtype(natsorted(column.unique())))
    return column.astype("category").cat.remove_unused_categories().cat.rename_categories(label)


def _as_ranges(column: pd.Series, parts: pd.Series) -> pd.Series:
    """Return the categories that a measurement was cut into, under the range of each."""
    parts = parts.cat.remove_unused_categories()
    names = [f"{part.min():.4g} to {part.max():.4g}" for _, part in column.groupby(parts, observed=True)]
    names = [name + " " * names[:i].count(name) for i, name in enumerate(names)]
    return parts.cat.rename_categories(names).rename(column.name)


def formula_columns(samples: Samples, params: Params, ids: pd.Index) -> pd.DataFrame | None:
    """Return the design matrix of a tested formula without covariates, or None if columns were tested as they are."""
    if params.get("event") or not (tested := read_side(samples, params.get("variable"))).has_formula:
        return None
    rows = samples.adata.obs_names.get_indexer(ids)
    return build_columns(tested, read_side(samples, ()), rows).matrix


def variables_of(data: Data, adata: AnnData, params: Params, groupby: str | None) -> pd.DataFrame:
    """Return a column, by default all tested ones, for the samples that have them and were used."""
    samples = Samples(data, adata)
    table = samples.column(groupby).to_frame() if groupby else _tested_columns(samples, params)
    table = pd.DataFrame({name: blank_as_missing(column) for name, column in table.items()}).dropna()
    if "samples_used" in params:
        table = table[table.index.isin(params["samples_used"])]
    if table.empty:
        raise ValueError(f"None of the analysed samples has a value of {listing(table)}.")
    table = pd.DataFrame({name: _drawable(column) for name, column in table.items()})

    first = table.iloc[:, 0]
    if first.dtype == "category":
        if first.nunique() > _MOST_GROUPS:
            raise ValueError(
                f"{first.name!r} has {first.nunique()} levels, too many to draw. "
                + ("Choose another column." if groupby else "Pass another as groupby=.")
            )
    elif not groupby and table.shape[1] == 1 and (terms := formula_columns(samples, params, table.index)) is not None:
        # A formula may cut a measurement into groups, as ~ I(age > 50) does.
        lowest = first.groupby([terms[name] for name in terms]).transform("min")
        if lowest.nunique() <= _FEW:
            return _as_ranges(first, lowest.astype("category")).to_frame()
    return table


def level_colours(data: Data, adata: AnnData, name: str, levels: pd.Index) -> dict[str, str]:
    """Return each level's colour: the one that scanpy has stored, else the next of the palette."""
    colours = dict(zip(levels, cycle(_LEGIBLE + _FURTHER)))
    for holder in (data, adata):
        if name in holder.obs and f"{name}_colors" in holder.uns:
            every = holder.obs[name].astype("category").cat.categories
            stored = dict(zip(map(label, every), holder.uns[f"{name}_colors"], strict=False))
            colours |= {level: stored[level] for level in levels if level in stored}
    return colours


def _in_thirds(column: pd.Series) -> pd.Series:
    return column if column.dtype == "category" else _as_ranges(column, pd.qcut(column, 3, duplicates="drop"))


def _crossed(variables: pd.DataFrame) -> pd.Series:
    """Return each sample's combination of levels. Variables that would give too many are left out, and named."""
    levels = pd.DataFrame({name: _in_thirds(column) for name, column in variables.items()})
    while levels.shape[1] > 1 and len(levels.drop_duplicates()) > _MOST_GROUPS:
        levels = levels.iloc[:, :-1]
    # The levels of the first variable stand side by side.
    cells = levels.groupby(list(levels)[::-1], observed=True)
    names = [", ".join(cell[::-1]) for cell, _ in cells]
    title = ", ".join(levels)
    if len(left_out := variables.columns.drop(levels.columns)):
        title += f" (not split by {listing(left_out, limit=2)})"
    return pd.Series(pd.Categorical.from_codes(cells.ngroup(), pd.Index(names)), levels.index, name=title)


def as_groups(data: Data, adata: AnnData, variables: pd.DataFrame) -> tuple[pd.Series, dict[str, str]]:
    """Return levels as they are, numbers in thirds and several variables in combination, with their colours."""
    if variables.shape[1] == 1 and variables.dtypes.iloc[0] != "category":
        thirds = _in_thirds(variables.iloc[:, 0])
        return thirds, dict(zip(thirds.cat.categories, _THIRDS, strict=False))
    groups = variables.iloc[:, 0] if variables.shape[1] == 1 else _crossed(variables)
    return groups, level_colours(data, adata, str(groups.name), groups.cat.categories)


def groups_to_show(data: Data, adata: AnnData, params: Params) -> tuple[pd.Series, dict[str, str]]:
    """Return a result's groups or, if they are too many to colour, its samples as one."""
    try:
        variables = variables_of(data, adata, params, None)
    except ValueError:
        variables = variables_of(data, adata, {"samples_used": params["samples_used"]}, None)
    return as_groups(data, adata, variables)
