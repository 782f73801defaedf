"""Genes, islands and known traits of a result's probes and regions."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, build_of, placed_var
from dmrkit._core.depth import is_whole_genome
from dmrkit._core.hits import region_members
from dmrkit._core.output import Output
from dmrkit._core.params import as_params
from dmrkit._core.results import ANNOTATION, Result
from dmrkit._core.source import Source
from dmrkit._genome import links
from dmrkit._genome.coordinates import COLUMNS, Genome
from dmrkit._genome.overlaps import nearest, overlapping
from dmrkit._genome.transcripts import nearest_starts, overlapped_parts
from dmrkit._utils.log import logger
from dmrkit._utils.text import described, listing
from dmrkit.io._annotation.genes import features_for_probes, genes_for_probes
from dmrkit.io._annotation.traits import read_traits
from dmrkit.io._table.tables import File
from dmrkit.io._table.tables import Source as TableSource

type Features = File | pd.DataFrame

# The parameter that names each kind of file, and the columns that come from it.
_COLUMNS_FROM = {
    "annotation_genes": ["gene", "gene_group", "gene_part", "nearest_gene", "tss_distance"],
    "annotation_islands": ["island_relation"],
    "annotation_traits": ["traits", "n_traits"],
}


@dataclass(frozen=True)
class _Annotation:
    """What is known of the genome. The manifest in ``var`` stands in for genes and islands that were not given."""

    var: pd.DataFrame
    transcripts: pd.DataFrame | None
    islands: pd.DataFrame | None
    traits: pd.DataFrame | None
    features: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class _Rows:
    """The probes or the regions that are annotated."""

    intervals: pd.DataFrame
    members: pd.DataFrame | None = None
    """For regions, the pairs of a ``row`` and the position of a ``probe`` in it."""

    def __len__(self) -> int:
        return len(self.intervals)

    def inherit(self, of_probes: pd.DataFrame) -> pd.DataFrame:
        """Turn a table whose ``row`` is a probe into one for these rows: a region has what any of its probes has."""
        if self.members is None:
            return of_probes
        return self.members.merge(of_probes.rename(columns={"row": "probe"}))


def _genes_from_manifest(rows: _Rows, var: pd.DataFrame) -> pd.DataFrame:
    """Return the genes that ``var`` lists and, if it has their distances, the nearest transcription start."""
    genes = links.describe_links(rows.inherit(links.listed_links(var)), len(rows))
    distances = links.listed_distances(var)
    if distances is None:
        return genes
    closest = rows.inherit(distances).sort_values("tss_distance", key=abs, kind="stable").drop_duplicates("row")
    closest = closest.set_index("row").reindex(range(len(rows)))
    return genes.assign(nearest_gene=closest["gene"].fillna(""), tss_distance=closest["tss_distance"])


def _islands_from_manifest(rows: _Rows, relations: pd.Categorical) -> pd.Categorical:
    """Return the relation of each row's probe that is closest to an island, which has the lowest code."""
    of_probes = pd.DataFrame({"row": np.arange(len(relations)), "code": relations.codes})
    known = rows.inherit(of_probes[relations.codes >= 0])
    codes = known.groupby("row")["code"].min().reindex(range(len(rows)), fill_value=-1)
    return pd.Categorical.from_codes(codes, links.ISLANDS)


def _trait_columns(rows: _Rows, traits: pd.DataFrame) -> pd.DataFrame:
    """Return each row's traits, the most often reported first, and their number."""
    counted = rows.inherit(traits).groupby(["row", "trait"]).size().reset_index(name="n")
    counted = counted.sort_values(["row", "n"], ascending=[True, False])
    lists = links.join_lists(counted["row"].to_numpy(), counted["trait"], len(rows))
    return pd.DataFrame({"traits": lists, "n_traits": np.bincount(counted["row"], minlength=len(rows))})


def _overlapped_names(intervals: pd.DataFrame, features: pd.DataFrame) -> pd.Series:
    """Return the names of the features that each interval overlaps."""
    row, feature = overlapping(intervals, features)
    found = pd.DataFrame({"row": row, "name": features["name"].array[feature]}).drop_duplicates()
    return links.join_lists(found["row"].to_numpy(), found["name"], len(intervals))


def _describe(rows: _Rows, known: _Annotation) -> pd.DataFrame:
    """Return the new columns: by position where a file was given, and otherwise through the manifest."""
    intervals = rows.intervals
    unplaced = intervals.reindex(columns=COLUMNS).isna().any(axis=1).to_numpy()
    table = pd.DataFrame(index=range(len(rows)))

    if known.transcripts is not None:
        table = table.join(links.describe_links(overlapped_parts(intervals, known.transcripts), len(rows)))
        table = table.join(nearest_starts(intervals, known.transcripts))
        table.loc[unplaced, "gene_part"] = np.nan
    elif "gene" in known.var:
        table = table.join(_genes_from_manifest(rows, known.var))

    if known.islands is not None:
        _, distance = nearest(intervals, known.islands)
        table["island_relation"] = links.islands_at(distance)
        table.loc[unplaced, "island_relation"] = np.nan
    elif (relations := links.listed_islands(known.var)) is not None:
        table["island_relation"] = _islands_from_manifest(rows, relations)

    if known.traits is not None:
        table = table.join(_trait_columns(rows, known.traits))
    for name, features in known.features.items():
        table[name] = _overlapped_names(intervals, features)
    return table.set_axis(intervals.index)


def _with_columns(table: pd.DataFrame, added: pd.DataFrame, kept: Collection[str]) -> pd.DataFrame:
    """Return the table with ``added`` in place of any earlier annotation, apart from the columns to be ``kept``."""
    added = added.drop(columns=list(kept), errors="ignore")
    replaced = {*ANNOTATION, *added} - set(kept)
    return pd.concat([table.drop(columns=list(replaced), errors="ignore"), added], axis=1)


def _named_features(features: Features | Mapping[str, Features] | None, result: Result) -> Mapping[str, Features]:
    """Return the user's features by the names of their columns, which may replace only earlier features."""
    if features is None:
        return {}
    named = features if isinstance(features, Mapping) else {"feature": features}
    taken = {*ANNOTATION, *result.probes, *result.regions} - set(result.params.get("annotation_features", ()))
    clashing = [name for name in named if name in taken or "/" in name]
    if clashing:
        raise ValueError(f"features= cannot be named {listing(clashing)}: a column has that name, or it has a slash.")
    return named


def _log_annotated(result: Result) -> None:
    """Print the line that says what was annotated."""
    if "gene" in result.probes and "tss_distance" not in result.probes:
        logger.debug("The manifest has no transcription starts. For the nearest one, pass a GTF as genes=.")
    unit = "regions" if result.has_regions else "probes"
    in_genes = ""
    if "gene" in result.tests:
        in_genes = f", {(result.tests['gene'] != '').sum():,} of them in genes"
    logger.info("annotate: %s %s%s.", f"{len(result.tests):,}", unit, in_genes)


def annotate(
    data: Data,
    key: str | None = None,
    *,
    genes: TableSource | None = None,
    islands: File | pd.DataFrame | None = None,
    traits: TableSource | None = None,
    features: Features | Mapping[str, Features] | None = None,
    genome: str | None = None,
    mod: str | None = None,
    key_added: str = "annotate",
    copy: bool = False,
) -> Data | None:
    """Add genes, gene parts, island relations and known traits to a result's regions and probes.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result to annotate; by default just the probes. With ``key_added=key`` it gains the columns in place.
    genes
        A GTF or GFF3 file, its rows as a PyRanges, a BED file, one of UCSC's tables, or a table as
        :func:`~dmrkit.io.read_expression` takes it. By default a region has the genes that the manifest in ``var``
        lists for its probes.
    islands
        CpG islands, as a BED file or a PyRanges. By default the manifest's relations are used.
    traits
        A table with probe ids and a ``trait``, such as a download of the EWAS Atlas or the EWAS Catalog.
    features
        Your own features, such as enhancers, as a BED file or a PyRanges. A dict of them names a column for each.
    genome
        The build of ``genes``, ``islands`` and ``features``, which must be the probes'. Required, unless their file
        names give it.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes a copy of the result under ``key_added``. Its ``varm`` and
    ``regions`` gain those of these columns that there is a source for: ``gene`` and the matching ``gene_group``, as
    lists such as ``A;B``; ``gene_part``; ``nearest_gene`` and ``tss_distance``, which is negative upstream;
    ``island_relation``; ``traits``, the most often reported first, and ``n_traits``; and ``feature``, the names of
    those that it overlaps. :func:`dmrkit.get.regions` and the plots then show these for ``key`` too. For a whole genome
    on disk, only the regions are annotated.

    Examples
    --------
    >>> import pandas as pd
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> genes = pd.DataFrame(dict(gene_id=["ABC1"], chrom="chr5", start=23_000, end=60_000, strand="+"))  # or a GTF
    >>> dk.tl.annotate(adata, "scan", genes=genes, genome="simulated")
    >>> dk.get.regions(adata, "scan", alpha=0.05).query("Chromosome == 'chr5'")["gene"].tolist()
    ['ABC1']
    """
    source = Source("annotate", data, mod, key=key)
    output = Output(source, key_added, copy, extends=True)
    var = placed_var(source.adata)
    build = build_of(source.adata)
    result = Result(var[[]]) if key is None else deepcopy(Result.with_probes(source.adata, key))

    if genes is not None or islands is not None or features is not None:
        Genome.of(var)  # Files are matched by position, so this raises if the probes have none.
    elif traits is None and not {"gene", "island_relation", "CGIposition"} & set(var):
        raise ValueError(
            "var has no gene or island_relation column to annotate from. Pass a GTF as genes=, or add a manifest "
            "that has them with dmrkit.pp.add_coordinates. An array's name gives them, if its annotation can be "
            "downloaded."
        )
    named = _named_features(features, result)
    known = _Annotation(
        var,
        features={name: features_for_probes(each, var, build, genome, "features") for name, each in named.items()},
        transcripts=None if genes is None else genes_for_probes(genes, var, build, genome=genome),
        islands=None if islands is None else features_for_probes(islands, var, build, genome),
        traits=None if traits is None else read_traits(traits, var.index),
    )

    # What an earlier call took from a file stays, unless this one names another.
    files = {"annotation_genes": genes, "annotation_islands": islands, "annotation_traits": traits}
    origins = {}
    kept = []
    for parameter, file in files.items():
        earlier = result.params.get(parameter)
        origins[parameter] = described(file) or earlier
        if earlier and file is None:
            kept += _COLUMNS_FROM[parameter]

    # A whole genome has too many sites to annotate each beside the regions.
    if not (result.has_regions and is_whole_genome(source.adata)):
        result.probes = _with_columns(result.probes, _describe(_Rows(var), known), kept)
    if result.has_regions:
        row, probe = region_members(result)
        regions = _Rows(result.regions, pd.DataFrame({"row": row, "probe": probe}))
        result.regions = _with_columns(result.regions, _describe(regions, known), kept)
    _log_annotated(result)

    all_features = list(dict.fromkeys([*result.params.get("annotation_features", ()), *named]))
    result.params |= as_params(origins)
    result.params |= {"key_added": key_added, "annotated": key, "annotation_features": all_features}
    return output.store(result, {})
