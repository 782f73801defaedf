"""Whether the mixture of cells differs with a variable."""

from typing import Any

import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples, set_metadata, taken_as_is
from dmrkit._core.output import Output, withheld
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.provenance import current_result, describe_inputs
from dmrkit._design.terms import LevelWeights, Names, as_list
from dmrkit._utils.log import each_warning_once, logger
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import found_among, listing
from dmrkit.tl._ewas import ewas

_COLUMNS = "^(estimate|ci_low|ci_high|statistic|pvalue|padj|mean_|status)"


def stored_fractions(samples: Samples, name: str) -> pd.DataFrame:
    """Return samples x cell types."""
    if (table := samples.obsm([name]).get(name)) is None:
        raise KeyError(f"obsm has no table {name!r}. Estimate the fractions with dmrkit.pp.cell_fractions first.")
    return table.astype(float).rename(columns=str)


def fractions_as_study(samples: Samples, name: str, covariates: Names) -> AnnData:
    """Return a study whose features are the cell types, with what a design needs of the samples."""
    table = stored_fractions(samples, name)
    study = AnnData(table.to_numpy(), samples.obs(), pd.DataFrame(index=table.columns))
    set_metadata(study, scale="linear", as_is=taken_as_is(samples.data, samples.adata))
    study.obsm.update(samples.obsm(as_list(covariates)))
    return study[table.notna().any(axis=1)].copy()


def current_comparison(data: Data, adata: AnnData, key: str) -> Result:
    """Return a stored comparison, if it is of today's samples and fractions."""
    params = Result.read(adata, key, "compare_fractions").params
    names = [*as_list(params["variable"]), *as_list(params["covariates"])]
    study = fractions_as_study(Samples(data, adata), str(params["fractions"]), names)
    study.uns[key] = adata.uns[key]
    return current_result(study, study, key)


def compare_fractions(
    data: Data,
    variable: Names,
    *,
    fractions: str = "cell_fractions",
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    mod: str | None = None,
    key_added: str = "compare_fractions",
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Test each cell type's fraction against a variable, with the designs and the permutations of :func:`ewas`.

    Fractions sum to 1, so if one cell type expands, all others shrink. A cell type that differs confounds a test of
    methylation, unless the fractions are among its covariates.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    fractions
        The table in ``obsm``, as :func:`dmrkit.pp.cell_fractions` writes it.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels.
    contrast
        Weights of the variable's levels that sum to 0, in place of ``group`` and ``reference``.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, and ``"between"`` compares the subjects' means.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]`` with ``params`` and the table ``cell_types``:
    each group's mean fraction, the change ``estimate`` with ``ci_low`` and ``ci_high``, ``pvalue``, and ``padj``, the
    family-wise error rate over the cell types by Holm's method.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> adata = dk.datasets.simulate(40, 600, n_regions=0)
    >>> t_cells = np.random.default_rng(1).normal(0.3 + 0.2 * (adata.obs["group"] == "case"), 0.03)
    >>> adata.obsm["cell_fractions"] = pd.DataFrame(dict(T=t_cells, B=1 - t_cells), adata.obs_names)
    >>> dk.tl.compare_fractions(adata, "group", reference="control")
    >>> adata.uns["compare_fractions"]["cell_types"]["estimate"].round(1).tolist()
    [0.2, -0.2]
    """
    from statsmodels.stats.multitest import multipletests  # noqa: PLC0415 (slow to import)

    source = Source("compare_fractions", data, mod)
    output = Output(source, key_added, copy)
    if fractions in as_list(covariates):
        raise ValueError(f"{fractions!r} is what is tested, so it cannot be among the covariates.")
    study = fractions_as_study(source.samples, fractions, [*as_list(variable), *as_list(covariates)])
    if len(lacking := source.adata.obs_names.difference(study.obs_names)):
        logger.warning("Leaving out %s, which have no fractions.", listing(lacking))
    varying = study.var_names[study.to_df().nunique() > 1]
    if varying.empty:
        raise ValueError(f"No cell type of {fractions!r} varies between the samples.")
    design: dict[str, Any] = {"group": group, "reference": reference, "contrast": contrast}
    design |= {"covariates": covariates, "subject": subject, "comparison": comparison}
    # Each type is tested alone. Their variances differ too much, and they are too few, to share a prior.
    with withheld(complete=True) as results, each_warning_once():
        for name in varying:
            ewas(study[:, [name]].copy(), variable, **design, rng=rng)
    table = pd.concat([result.probes.filter(regex=_COLUMNS) for result in results]).reindex(study.var_names)
    table["status"] = table["status"].astype("str").fillna("constant")
    tested = table["pvalue"].notna()
    table.loc[tested, "padj"] = multipletests(table.loc[tested, "pvalue"], method="holm")[1]
    params = results[0].params | {"tool": source.tool, "key_added": key_added, "mod": mod, "fractions": fractions}
    params["correction"] = "bonferroni"
    if not output.is_withheld:
        found = found_among(table["padj"], "cell types", "bonferroni")
        logger.info("compare_fractions: %s: %s.", params["contrast"], found)
    inputs = describe_inputs(study, study, params, table)
    return output.store(Result(details={"cell_types": table, "inputs": inputs}, params=params), {})
