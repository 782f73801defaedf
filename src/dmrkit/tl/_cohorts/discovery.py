"""The hits of a discovery study: their CpGs, the direction of each, and where another study has them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis import registry
from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, build_of, modality, placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._design.provenance import current_result
from dmrkit._genome.coordinates import COLUMNS, base_ids, canonical, region_text
from dmrkit._inference.linear import fitted_slopes
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.log import quietly
from dmrkit._utils.text import listing
from dmrkit.io._summaries import tests_key


class Hits(NamedTuple):
    """The significant regions or probes of a discovery study."""

    table: pd.DataFrame
    """A row for each, with its results, its ``name``, and its ``place`` as text."""
    members: pd.DataFrame
    """Each probe of each hit: its ``owner`` among them, its ``id``, its coordinates, and the ``sign`` of its change."""
    contrast: str
    build: str | None


def _probe_effects(data: Data, adata: AnnData, result: Result, columns: Ints) -> Floats:
    """Return the effects of some probes, in the design of a result."""
    if not adata.n_obs:
        return Result.read(adata, tests_key(adata)).probes["estimate"].to_numpy(float)[columns]

    # A result of regions does not hold its probes' own effects, so they are fitted again.
    params = result.params
    mod = None if data is adata else params.get("mod")
    source = Source("replicate", data, mod, params.get("layer"), params.get("scale"), params.get("n_jobs"))
    with quietly():
        study = prepare(source, Question.of(params), Procedure())
        model = study.model
        return study.map_chunks(columns, lambda chunk: fitted_slopes(model, chunk.m_values))[:, 0]


def read_hits(data: Data, key: str, alpha: float) -> Hits:
    """Return the rows of the result ``key`` whose ``padj`` is below ``alpha``."""
    adata = modality(data, None, key)
    result = current_result(data, adata, key)
    is_joint = len(result.params.get("terms", ())) > 1
    if is_joint or (adata.n_obs and result.tool not in registry.tools("method")):
        raise ValueError(
            f"{key!r} is a joint test, or one of an outcome, so its hits have no direction of change in methylation. "
            "Test one contrast with ewas or a caller of regions, or combine the studies with tl.meta."
        )
    chosen = np.flatnonzero(significant(result.tests, key, alpha))
    if not len(chosen):
        raise ValueError(f"{key!r} has no hit with padj below {alpha:g} to replicate.")

    # For each probe of each hit: the hit's row in the result, and the probe's position in var.
    var = placed_var(adata).reindex(columns=COLUMNS)
    if result.has_regions:
        table = result.regions.iloc[chosen]
        rows, columns = region_members(result)
        of_hit = np.isin(rows, chosen)
        rows = rows[of_hit]
        columns = columns[of_hit]
    else:
        table = var.iloc[chosen].join(result.probes.iloc[chosen])
        table = table.assign(n_cpgs=1, name=table.index).reset_index(drop=True)
        rows = columns = chosen
    table = table.assign(place=list(map(region_text, table["Chromosome"], table["Start"], table["End"])))
    if "name" not in table:
        table["name"] = table["place"]

    signs = np.sign(_probe_effects(data, adata, result, columns))
    members = var.iloc[columns].assign(owner=np.searchsorted(chosen, rows), sign=signs)
    members = members.assign(id=base_ids(members.index)).dropna(subset="sign")
    return Hits(table, members, str(result.params["contrast"]), build_of(adata))


def _with_canonical_chromosomes(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(Chromosome=table["Chromosome"].map(canonical).astype("str"))


def match_members(hits: Hits, study: Study) -> pd.DataFrame:
    """Return the hits' members that a study has, each with its ``probe`` among the study's probes with coordinates.

    They are matched by id, and on the same build by position too.
    """
    members = hits.members
    build = build_of(study.adata)
    var = placed_var(study.adata).iloc[study.places.columns]
    probes = np.arange(len(var))
    ids = pd.DataFrame({"id": base_ids(var.index), "probe": probes})
    if build == hits.build:
        position = ["Chromosome", "Start"]
        places = _with_canonical_chromosomes(var[position]).assign(probe=probes)
        by_position = _with_canonical_chromosomes(members).dropna(subset="Start").merge(places, on=position)
        matched = pd.concat([members.merge(ids, on="id"), by_position])
    else:
        # An id that is a position means another CpG on another build.
        matched = members[~members["id"].str.contains(":")].merge(ids, on="id")

    if matched.empty:
        raise ValueError(
            f"None of the hits' CpGs, such as {listing(members['id'][:2])}, is in this study. It is on build "
            f"{build} and they are on {hits.build}; between builds, only probe ids can be matched."
        )
    return matched.drop_duplicates(["owner", "probe"]).sort_values(["owner", "probe"])
