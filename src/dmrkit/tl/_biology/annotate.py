"""Genes, islands and known traits of a result's probes and regions."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmrkit._core.call import FollowUp
from dmrkit._core.container import Data, build_of, placed_var
from dmrkit._core.depth import is_whole_genome
from dmrkit._core.hits import region_members
from dmrkit._core.results import ANNOTATION, Result
from dmrkit._genome import links
from dmrkit._genome.coordinates import COLUMNS, Genome
from dmrkit._genome.overlaps import nearest, overlapping
from dmrkit._genome.transcripts import nearest_starts, overlapped_parts
from dmrkit._utils.log import logger
from dmrkit._utils.text import described, listing
from dmrkit.io._annotation.genes import features_for_probes, genes_for_probes
from dmrkit.io._annotation.traits import read_traits
from dmrkit.io._table.tables import File, Source

type Features = File | pd.DataFrame

_COLUMNS = {"genes": ANNOTATION[:5], "islands": ANNOTATION[5:6], "traits": ANNOTATION[6:]}


def _overlapped(intervals: pd.DataFrame, features: pd.DataFrame) -> pd.Series:
    """Return the names of the features that each interval overlaps."""
    row, feature = overlapping(intervals, features)
    found = pd.DataFrame({"row": row, "name": features["name"].array[feature]}).drop_duplicates()
    return links.join_lists(found["row"].to_numpy(), found["name"], len(intervals)).set_axis(intervals.index)


def _describe(
    intervals: pd.DataFrame,
    members: pd.DataFrame | None,
    var: pd.DataFrame,
    transcripts: pd.DataFrame | None,
    islands: pd.DataFrame | None,
    traits: pd.DataFrame | None,
) -> pd.DataFrame:
    """Annotate probes or, given their ``members``, regions: by position where possible, else through ``var``."""
    n_rows, parts = len(intervals), []

    def lifted(of_probes: pd.DataFrame) -> pd.DataFrame:
        return of_probes if members is None else members.merge(of_probes.rename(columns={"row": "probe"}))

    if transcripts is not None:
        parts += [links.describe_links(overlapped_parts(intervals, transcripts), n_rows)]
        parts += [nearest_starts(intervals, transcripts)]
    elif "gene" in var:
        parts += [links.describe_links(lifted(links.listed_links(var)), n_rows)]
        if (listed := links.listed_distances(var)) is not None:
            closest = lifted(listed).sort_values("tss_distance", key=abs, kind="stable").drop_duplicates("row")
            closest = closest.set_index("row").reindex(range(n_rows)).fillna({"gene": ""})
            parts += [closest[["gene", "tss_distance"]].rename(columns={"gene": "nearest_gene"})]
    if islands is not None:
        parts += [pd.DataFrame({"island_relation": links.islands_at(nearest(intervals, islands)[1])})]
    elif (relation := links.listed_islands(var)) is not None:
        known = lifted(pd.DataFrame({"row": np.arange(len(var)), "code": relation.codes})[relation.codes >= 0])
        codes = known.groupby("row")["code"].min().reindex(range(n_rows), fill_value=-1)
        parts += [pd.DataFrame({"island_relation": pd.Categorical.from_codes(codes, links.ISLANDS)})]
    if traits is not None:
        counted = lifted(traits).groupby(["row", "trait"]).size().reset_index(name="n")
        counted = counted.sort_values(["row", "n"], ascending=[True, False])
        lists = links.join_lists(counted["row"].to_numpy(), counted["trait"], n_rows)
        parts += [pd.DataFrame({"traits": lists, "n_traits": np.bincount(counted["row"], minlength=n_rows)})]
    table = pd.concat([pd.DataFrame(index=range(n_rows)), *parts], axis=1).set_axis(intervals.index)
    placed = ["gene_part"] * (transcripts is not None) + ["island_relation"] * (islands is not None)
    if placed:
        table.loc[intervals[COLUMNS].isna().any(axis=1), placed] = np.nan
    return table


@dataclass(kw_only=True)
class Annotate(FollowUp):
    """To be removed."""

    name = "annotate"
    extends_in_place = True
    key_added: str = "annotate"
    genes: Source | None = None
    islands: File | pd.DataFrame | None = None
    traits: Source | None = None
    features: Features | Mapping[str, Features] | None = None
    genome: str | None = None

    def _features(self, var: pd.DataFrame, result: Result) -> dict[str, pd.DataFrame]:
        if self.features is None:
            return {}
        named = self.features if isinstance(self.features, Mapping) else {"feature": self.features}
        taken = {*ANNOTATION, *result.probes, *result.regions} - set(result.params.get("annotation_features", ()))
        if clashing := [name for name in named if name in taken or "/" in name]:
            raise ValueError(
                f"features= cannot be named {listing(clashing)}: a column has that name, or it has a slash."
            )
        build = build_of(self.adata)
        return {name: features_for_probes(one, var, build, self.genome, "features") for name, one in named.items()}

    def compute(self) -> Result:
        var, build = placed_var(self.adata), build_of(self.adata)
        result = Result(var[[]]) if self.key is None else deepcopy(Result.with_probes(self.adata, self.key))
        if self.genes is not None or self.islands is not None or self.features is not None:
            Genome.of(var)
        elif self.traits is None and not {"gene", "island_relation", "CGIposition"} & set(var):
            raise ValueError(
                "var has no gene or island_relation column to annotate from. Pass a GTF as genes=, or add a manifest "
                "that has them with dmrkit.pp.add_coordinates. An array's name gives them, if its annotation can be "
                "downloaded."
            )
        features = self._features(var, result)
        transcripts = None if self.genes is None else genes_for_probes(self.genes, var, build, genome=self.genome)
        islands = None if self.islands is None else features_for_probes(self.islands, var, build, self.genome)
        traits = None if self.traits is None else read_traits(self.traits, var.index)

        # What an earlier call took from a file stays, unless this one names another.
        earlier = {name: result.params.get(f"annotation_{name}") for name in _COLUMNS}
        kept = [
            column for name, own in _COLUMNS.items() if earlier[name] and self.params[name] is None for column in own
        ]

        def annotated(table: pd.DataFrame, intervals: pd.DataFrame, members: pd.DataFrame | None) -> pd.DataFrame:
            added = _describe(intervals, members, var, transcripts, islands, traits)
            added = added.assign(**{name: _overlapped(intervals, own) for name, own in features.items()})
            added = added.drop(columns=kept, errors="ignore")
            replaced = {*ANNOTATION, *added} - set(kept)
            return pd.concat([table.drop(columns=list(replaced), errors="ignore"), added], axis=1)

        if not (result.has_regions and is_whole_genome(self.adata)):
            result.probes = annotated(result.probes, var, None)
        if result.has_regions:
            members = pd.DataFrame(dict(zip(("row", "probe"), region_members(result), strict=True)))
            result.regions = annotated(result.regions, result.regions, members)
        if "gene" in result.probes and "tss_distance" not in result.probes:
            logger.debug("The manifest has no transcription starts. For the nearest one, pass a GTF as genes=.")
        sources = {f"annotation_{name}": described(self.params[name]) or earlier[name] for name in _COLUMNS}
        self.params = {
            "tool": "annotate",
            **result.params,
            "key_added": self.key_added,
            "annotated": self.key,
            **sources,
            "annotation_features": list(dict.fromkeys([*result.params.get("annotation_features", ()), *features])),
        }
        unit, genes = "regions" if result.has_regions else "probes", result.tests.get("gene")
        in_genes = "" if genes is None else f", {(genes != '').sum():,} of them in genes"
        logger.info("annotate: %s %s%s.", f"{len(result.tests):,}", unit, in_genes)
        return result


def annotate(
    data: Data,
    key: str | None = None,
    *,
    genes: Source | None = None,
    islands: File | pd.DataFrame | None = None,
    traits: Source | None = None,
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
    return Annotate(**locals()).run()
