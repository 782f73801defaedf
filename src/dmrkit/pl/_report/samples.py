"""The sections on the samples: their depth, their principal components and their cell fractions."""

from functools import partial
from typing import Any

import pandas as pd

from dmrkit._analysis.arguments import Question
from dmrkit._core.container import Samples
from dmrkit._core.depth import depth_profile, is_sequenced
from dmrkit._core.output import withheld
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit._core.values import Values
from dmrkit._design.terms import as_list, read_side
from dmrkit._utils.text import listing
from dmrkit.pl._associations import N_SHOWN, Variables, outliers
from dmrkit.pl._cell_fractions import draw_fractions, size_for
from dmrkit.pl._components import draw_components, size_of
from dmrkit.pl._groups import groups_to_show
from dmrkit.pl._report.depth import draw_depth
from dmrkit.pl._report.figures import Figures
from dmrkit.pl._report.tables import as_table
from dmrkit.pp._pca import principal_components
from dmrkit.tl._compare_fractions import compare_fractions, stored_fractions

_MOST_READS, _FEWEST_FOR_PCA = 200, 4
_HEADINGS = {
    "estimate": "Change in fraction",
    "ci_low": "95% interval from",
    "ci_high": "to",
    "pvalue": "P-value",
    "padj": "Adjusted p",
}


def depth(figures: Figures, params: Params) -> dict[str, Any] | None:
    """Return how deeply each sample was sequenced."""
    adata = figures.adata
    if not is_sequenced(adata):
        return None
    means, reaching = depth_profile(adata, _MOST_READS)
    groups, colours = groups_to_show(figures.data, adata, params)
    rows = adata.obs_names.get_indexer(groups.index)
    listed = {"Sample": groups.index, "Group": groups.array, "Mean depth": means[rows]}
    listed |= {f"Share of sites with {n}+ reads": reaching[rows, n] for n in (1, 5, 10)}
    draw = partial(draw_depth, reaching[rows], pd.Series(means[rows], groups.index), groups, colours)
    image = figures.embed("depth", "Each sample's depth of sequencing", draw, (10, 3.8))
    return {"figure": image, "table": as_table(pd.DataFrame(listed))}


def components(figures: Figures, params: Params) -> dict[str, Any] | None:
    """Return the PCA of a result's samples or, without a result, of all. It also says what should worry a reader."""
    data, adata = figures.data, figures.adata
    used = adata.obs_names.isin(params.get("samples_used", adata.obs_names))
    if min(used.sum(), adata.n_vars) < _FEWEST_FOR_PCA:
        return None
    samples = Samples(data, adata)
    tested = read_side(samples, params.get("variable")).table[used]
    adjusted = read_side(samples, params.get("covariates")).table[used]
    values = Values(adata, params.get("layer"), params.get("scale"), used.nonzero()[0])
    if "dispersion" in params:
        values.dispersion = params["dispersion"]
    found = principal_components(adata, values)
    modelled, obs = pd.concat([tested, adjusted], axis=1), samples.obs()[used]
    variables = Variables.of(modelled, obs, params.get("subject"), found.scores[:, :N_SHOWN], found.shares[:N_SHOWN])

    concerns = []
    for name, share in variables.confounded(tested).items():
        concerns.append(
            f"The batch {name} is confounded with what was tested (it explains {share:.0%} of it), and is not in the "
            "model. Some hits may be differences between batches."
        )
    if variables.drivers:
        concerns.append(" ".join(variables.notes()) + " A batch or a confounder belongs among the covariates.")
    outlying = outliers(pd.DataFrame(found.scores, obs.index))
    shown = variables.table[variables.main(3)]
    draw = partial(draw_components, data=data, adata=adata, variables=variables, shown=shown)
    draw = partial(draw, scores=found.scores, shares=found.shares)
    description = "The samples' principal components, and how much of each the sample table's columns explain"
    image = figures.embed("pca", description, draw, size_of(variables, shown))
    return {"figure": image, "concerns": concerns, "outliers": outlying, "n_probes": len(found.columns)}


def _compared(figures: Figures, name: str, params: Params) -> Result:
    """Test the fractions with a result's design, less the covariates that are estimated from the same values."""
    if params.get("variable") is None or "effect" in params or params["tool"] == "allele_specific":
        return Result()
    question = Question.of(params)
    derived = [name, *result_keys(figures.adata, "sva"), *result_keys(figures.adata, "cell_fractions")]
    covariates = [one for one in as_list(question.covariates) if one not in derived]
    design = {key: getattr(question, key) for key in ("group", "reference", "contrast", "subject", "comparison")}
    try:
        with withheld() as results:
            compare_fractions(
                figures.data,
                as_list(params["variable"]),
                fractions=name,
                covariates=covariates,
                mod=figures.mod,
                **design,
            )
    except ValueError:
        # A single sample, for one, cannot be tested. The fractions are still worth a look.
        return Result(params=params)
    return results[0]


def fractions(figures: Figures, params: Params) -> dict[str, Any] | None:
    """Return the cell fractions, by the tested groups if there are any."""
    data, adata = figures.data, figures.adata
    if not (stored := [key for key in result_keys(adata, "cell_fractions") if key in adata.obsm]):
        return None
    covariates = as_list(params.get("covariates"))
    name = next((key for key in stored if key in covariates), stored[0])
    table, test = stored_fractions(Samples(data, adata), name), _compared(figures, name, params)
    listed, concerns = table.mean().to_frame("Mean fraction"), []
    if "cell_types" in test.details:
        tested = test.details["cell_types"]
        means = tested.filter(regex="^mean_").rename(columns=lambda column: f"Mean, {column.removeprefix('mean_')}")
        listed = (listed if means.empty else means).join(tested[list(_HEADINGS)].rename(columns=_HEADINGS))
        if len(differing := tested.index[tested["padj"] < figures.alpha]) and name not in covariates:
            concerns.append(
                f"The cell types {listing(differing)} differ with what was tested, and the model is not adjusted for "
                "them. Some hits may be a change in the mixture of cells."
            )
    groups = groups_to_show(data, adata, test.params)
    draw = partial(draw_fractions, table=table, test=test, groups=groups[0], colours=groups[1])
    return {
        "figure": figures.embed("cell_fractions", "Each cell type's fractions", draw, size_for(table)),
        "table": as_table(listed.dropna(axis=1, how="all").reset_index(names="Cell type")),
        "tested": "cell_types" in test.details,
        "concerns": concerns,
    }
