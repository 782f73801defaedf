"""The genes that regions lie in or near, and what their expression says."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.registry import repeat
from dmrkit._core.container import Data, Samples, build_of, metadata, placed_var, set_metadata, taken_as_is
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._design.omics import expression_name
from dmrkit._design.terms import as_list
from dmrkit._genome import links
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._genome.overlaps import check_comparable, overlapping
from dmrkit._genome.transcripts import PARTS, direction_of, from_site, start_sites
from dmrkit._utils.log import quietly
from dmrkit.io._annotation.genes import genes_for_probes, place_genes
from dmrkit.io._table.tables import Source

RELATIONS = ("promoter", "body", "distal")
PROMOTER, WINDOW = (1500, 500), 100_000


class Expression(NamedTuple):
    """The modality with expression."""

    name: str
    rna: AnnData
    genes: pd.DataFrame
    """The place and name of each of its genes."""
    transcripts: pd.DataFrame
    """All that are known, also of other genes. Where none are, each gene is one."""

    @classmethod
    def of(cls, data: Data, adata: AnnData, name: str | None, genes: Source | None, genome: str | None) -> "Expression":
        """Find it, and place its genes by ``genes`` or else by its own ``var``."""
        name, var, build = expression_name(data, adata, name), placed_var(adata), build_of(adata)
        assert not isinstance(data, AnnData)
        rna: AnnData = data.mod[name]
        transcripts = rna.uns.get("transcripts")
        if genes is not None:
            transcripts = genes_for_probes(genes, var, build, genome=genome)
            table = place_genes(rna.var_names, transcripts)
        elif transcripts is None and metadata(rna).get("has_transcripts"):
            raise ValueError(
                f"{name!r} was read with its genes' transcripts, but has lost them, as when anndata.concat drops uns. "
                "Pass the GTF again as genes=."
            )
        elif not set(COLUMNS) <= set(table := placed_var(rna)):
            raise ValueError(
                f"var of {name!r} lacks Chromosome, Start or End, so its {len(table):,} genes have no coordinates. "
                "Pass a GTF or a table as genes=."
            )
        else:
            check_comparable(var, build, table, build_of(rna) or genome, "genes")
        ids = table.index.to_series()
        names = table.get("gene", ids).astype("str").str.strip().replace("", None).fillna(ids)
        table = table.assign(gene=names, gene_id=ids)
        return cls(name, rna, table, table if transcripts is None else transcripts)

    def ids_of(self, found: pd.DataFrame) -> pd.Series:
        """Return the ids that genes have in the expression, by their own id or else by their name."""
        named = self.genes.drop_duplicates("gene", keep=False).set_index("gene")["gene_id"]
        return found["gene_id"].where(found["gene_id"].isin(self.genes.index), found["gene"].map(named))

    def tests(self, data: Data, adata: AnnData, params: Params) -> pd.DataFrame:
        """Test each gene as :func:`dmrkit.tl.ewas` does, with the design and the samples of a methylation result."""
        samples = Samples(data, adata)
        shared = self.rna.obs_names.intersection(pd.Index(params["samples_used"]), sort=False)
        if len(shared) < 2:
            raise ValueError(f"Too few of the analysed samples are in {self.name!r}. Give a sample one id in both.")
        tables = samples.obsm(as_list(params["covariates"]))
        study = AnnData(self.rna[shared].X, samples.obs().loc[shared], self.genes[[]])
        set_metadata(study, scale="linear", as_is=taken_as_is(data, adata, self.rna))
        study.obsm.update({name: table.loc[shared] for name, table in tables.items()})
        # Whatever tool made the result, its design arguments are those of ewas. Its threshold is one of methylation.
        as_ewas = Result(params=params | {"tool": "ewas", "min_delta": None})
        with quietly():
            return repeat(
                as_ewas, study, layer=None, scale=None, correction="fdr_bh", n_perms=None, trend=True, robust=False
            ).probes


def by_position(
    regions: pd.DataFrame, transcripts: pd.DataFrame, promoter: tuple[int, int], window: int
) -> pd.DataFrame:
    """Return each ``row`` of regions with each gene within the window, by the transcript that it is closest to."""
    reach = max(window, *promoter)
    around = transcripts.assign(Start=transcripts["Start"] - reach, End=transcripts["End"] + reach)
    row, near = overlapping(regions, around)
    (start, end), own = regions[["Start", "End"]].to_numpy(float)[row].T, transcripts.iloc[near]
    distance = from_site(start, end, start_sites(own), direction_of(own))
    apart = np.maximum(own["Start"].to_numpy(float) - end, start - own["End"].to_numpy(float))
    relation = np.select(
        [(distance >= -promoter[0]) & (distance <= promoter[1]), apart < 0, apart < window], [0, 1, 2], -1
    )
    found = own[["gene", "gene_id"]].reset_index(drop=True).assign(row=row, relation=relation, tss_distance=distance)
    return _best(found[relation >= 0], "gene_id")


def by_manifest(members: pd.DataFrame, var: pd.DataFrame) -> pd.DataFrame:
    """Return each ``row`` of ``members`` with the genes that the manifest lists for its probes."""
    listed = links.listed_links(var).rename(columns={"row": "probe"})
    part = listed["part"].to_numpy()
    listed["relation"] = np.select([part < PARTS.index("Body"), part < links.UNKNOWN], [0, 1], len(RELATIONS))
    return _best(members.merge(listed).filter(["row", "gene", "relation", "tss_distance"]), "gene")


def _best(found: pd.DataFrame, gene: str) -> pd.DataFrame:
    order = found.filter(["row", "relation", "tss_distance"]).abs()
    found = found.loc[order.sort_values(list(order), kind="stable").index].drop_duplicates(["row", gene])
    codes = found["relation"].where(found["relation"] < len(RELATIONS), -1)
    return found.assign(relation=pd.Categorical.from_codes(codes, pd.Index(RELATIONS)))
