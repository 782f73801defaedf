"""Real 450K studies and cell type references, from the files that their authors publish."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from anndata import AnnData

from dmrkit._genome.builds import required_build
from dmrkit._utils.checks import check_choice
from dmrkit.io import _download, read_betas
from dmrkit.io._annotation.arrays import array_places
from dmrkit.io._table.r_objects import as_frame, from_granges, load

if TYPE_CHECKING:
    from mudata import MuData

_GBDMR = "chengzhouwu/gbdmr/0051dfe17a4bf179bbef6601f9fe5107c209a3c8"
_SEQLM = "raivokolde/seqlm/b1aae4ace98391c61bfa1b5cf696dcda8b73f976"
_COCOA = "databio/COCOA/fcbc3d0f29f5e82248baf98b8f55df4ee2eb826a"
_COCOA_METADATA = "databio/COCOA/07408c2d530d340a9b8d3180154f17caa741bee8"
_METHREG = "TransBioInfoLab/MethReg/36f255fdc1cc3608f803813715bba7a105ee1368"
_EPIDISH = "sjczheng/EpiDISH/1b9a3e7d5d0ab82e15ca3957fa2565cefce52fd0"
_CHECKSUMS = {
    f"{_GBDMR}/data/beta.Rdata": ("715bef40818f7638a3dd63f768e00ec8463fc56a21f351c95336952d7e5dc55e"),
    f"{_GBDMR}/data/phenotype.Rdata": ("074e26fbdcc17d136bc8ae3cd522cf4712ae89df8167d6460bd78ea871af3c1c"),
    f"{_SEQLM}/data/tissue_small.RData": ("ad3a8073d31bdcbd2570d6e5426ee29972f83a2ace2b53de2919e9cb401a461c"),
    f"{_COCOA}/data/brcaMCoord1.RData": ("5ab62e3c7955661c50d32e604a1cfd8f1586107821441d965e2be67f7631ff0a"),
    f"{_COCOA}/data/brcaMetadata.RData": ("9ccd2ce28dfd970055214400174505876ae91e2d7ee6b8e8eaa9f262dec12000"),
    f"{_COCOA}/data/brcaMethylData1.RData": ("f4e647e426d9c88be8d6ba278cb87381c7081140a6413a76d7b6134929fb2b65"),
    f"{_METHREG}/data/clinical.rda": ("745e37e3000db331eb03b2ef01d63eee999c38c7b96ece6aabb6b4a9a5d8b4b3"),
    f"{_METHREG}/data/dna.met.chr21.rda": ("e70bd3342eedb33678c1ec54aa1e66a4bb21035976aa7269ff5e9316bccb6876"),
    f"{_METHREG}/data/gene.exp.chr21.log2.rda": ("a366c1d8c5889759a15b3a7d36f09e10eb719cbc883f0e4da9431befc6baa325"),
    f"{_METHREG}/R/sysdata.rda": ("dbb8825b50b0d5a4855bdb26bb2073cdc45c5040aed5b192d0c6a8578e8a7bc8"),
    f"{_COCOA_METADATA}/metadata/brca_metadata.csv": (
        "ea8882dcefb6af8c9364bdba22b5edbb994c5ca131cb23844fcfa5ba2afea22c"
    ),
    f"{_EPIDISH}/data/centDHSbloodDMC.m.rda": "a24f37e87e15789da7103d57c186ca7e102998c8a9e564e2cf89093129f16e3b",
    f"{_EPIDISH}/data/cent12CT.m.rda": "4a6bc14ab354242f9be49824366bbecba5ee851626880ee00a66c2c7ac47c469",
    f"{_EPIDISH}/data/cent12CT450k.m.rda": "9bbf8979e3e4729c3777162ce31ca4938c8c6608b0a37f182995c7bffa84d555",
}
CELL_REFERENCES = {
    "blood": "centDHSbloodDMC.m.rda",
    "blood12_epic": "cent12CT.m.rda",
    "blood12_450k": "cent12CT450k.m.rda",
}


def _file(name: str) -> Path:
    address = next(address for address in _CHECKSUMS if address.endswith(f"/{name}"))
    return _download.fetch(f"{_download.GITHUB}/{address}", _CHECKSUMS[address])


def _object(name: str) -> Any:
    """Return the object that a file is named after."""
    return load(_file(name))[Path(name).stem]


def _table(name: str) -> pd.DataFrame:
    return pd.DataFrame(as_frame(_object(name)))


def cell_reference(name: str) -> pd.DataFrame:
    """Return probes x cell types of mean betas, from the EpiDISH R package (GPL-2)."""
    return _table(CELL_REFERENCES[name])


def _credited(study: AnnData, source: str) -> AnnData:
    study.uns["source"] = source
    return study


def blood() -> AnnData:
    """Return 296 blood samples x 1,000 probes of chromosome 1, on hg19, with ``sex`` and ``age_group`` coded 0 and 1.

    The samples come from about 100 donors, whose ids the source lacks, so p-values for its phenotypes are too small.
    From GEO series GSE59065, as the example of the gbdmr R package, which states no licence.
    """
    samples = _table("phenotype.Rdata").rename(columns={"gender": "sex", "age": "age_group"}).astype(int)
    study = read_betas(_table("beta.Rdata"), samples=samples, probes=array_places("450k", "hg19"), genome="hg19")
    return _credited(study, "GEO GSE59065, through the gbdmr R package (no licence stated)")


def breast() -> AnnData:
    """Return 300 breast tumours x 6,004 probes of chromosome 1, on hg38, with ``er``, ``pgr``, ``her2`` and ``age``.

    From The Cancer Genome Atlas (TCGA-BRCA), through the COCOA R package (GPL-3). That has no probe ids, so probes are
    named by their position.
    """
    probes = from_granges(_object("brcaMCoord1.RData"))
    probes.index = pd.Index(probes["Chromosome"].astype("str") + ":" + probes["End"].astype("str"), name="probe_id")
    names = {"ER_status": "er", "PGR_status": "pgr", "her2_status": "her2", "age_diagnosis": "age"}
    samples = pd.read_csv(_file("brca_metadata.csv"), index_col="subject_ID").rename(columns=names)[
        list(names.values())
    ]
    values = _table("brcaMethylData1.RData").set_axis(probes.index)
    study = read_betas(values, samples=samples.loc[values.columns], probes=probes, genome="hg38")
    return _credited(study, "TCGA-BRCA, through the COCOA R package (GPL-3)")


def tissue() -> AnnData:
    """Return 8 adipose and 4 brainstem samples x 33,798 probes of chromosomes 17 and 18, on hg19.

    ``obs`` has ``tissue``, and ``donor`` as the samples' names give it. From the seqlm R package (GPL-2).
    """
    content = _object("tissue_small.RData")
    values = content["values"].rename(columns=str)
    samples = pd.DataFrame(
        {"tissue": content["annotation"], "donor": values.columns.str.replace(r"_\d+$", "", regex=True)}
    )
    probes = from_granges(content["genome_information"]).astype({"Chromosome": "str"})
    probes = probes.apply(
        lambda column: column.astype("str").replace("", None) if column.dtype == "category" else column
    )
    study = read_betas(values, samples=samples.set_axis(values.columns), probes=probes, genome="hg19")
    return _credited(study, "The seqlm R package (GPL-2)")


def colon(*, genome: str = "hg19") -> MuData:
    """Return 38 colon samples with 3,012 probes (``"meth"``) and the log2 expression of 752 genes (``"rna"``).

    All lie on chromosome 21. ``obs`` has ``sample_type``, ``sex`` and ``patient``, some of whom gave several samples.
    From The Cancer Genome Atlas (TCGA-COAD), through the MethReg R package (GPL-3).

    Parameters
    ----------
    genome
        ``"hg19"`` or ``"hg38"``. The source has no coordinates of probes, so they come from the 450K manifest.
    """
    from mudata import MuData  # noqa: PLC0415 (slow to import)

    build = required_build(genome)
    check_choice("genome", build, ("hg19", "hg38"))
    samples = _table("clinical.rda").rename(columns={"gender": "sex"})[["patient", "sex", "sample_type"]]
    meth = read_betas(_table("dna.met.chr21.rda"), samples=samples, probes=array_places("450k", build), genome=build)
    rna = read_betas(_table("gene.exp.chr21.log2.rda"), samples=samples, genome=build, scale="linear")
    genes = load(_file("sysdata.rda"))[f"gene.location.{build}"].set_index("ensembl_gene_id").reindex(rna.var_names)
    rna.var = pd.DataFrame(
        {
            "Chromosome": ("chr" + genes["chromosome_name"].astype("str")).astype("category"),
            "Start": genes["start_position"].astype("Int64") - 1,
            "End": genes["end_position"].astype("Int64"),
            "strand": genes["strand"].map({1: "+", -1: "-"}).astype("category"),
            "gene": genes["external_gene_name"].astype("str"),
        }
    )
    source = "TCGA-COAD, through the MethReg R package (GPL-3)"
    study = MuData({"meth": _credited(meth, source), "rna": _credited(rna, source)})
    study.obs[list(samples)] = meth.obs
    return study
