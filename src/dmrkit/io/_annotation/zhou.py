"""The Zhou lab's annotation of the arrays. An array's files all list its probes in one order."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pandas as pd

from dmrkit._genome.links import ISLANDS, describe_links
from dmrkit._genome.transcripts import overlapped_parts
from dmrkit._kernels.jit import Bools
from dmrkit.io import _download

# Release 8.1.
RELEASE = "zhou-lab/InfiniumAnnotation/e91f9e992cc60f2f52f15c564e359ac6718d4cfd"
GENOMES = "zhou-lab/genomes/0c05acc46a3f52506003f62d5fa4d2b264bd6bfd"
GENCODE = {"hg38": "v36", "mm10": "vM25", "mm39": "vM31"}
"""The release of each build's transcripts."""
CHECKSUMS = {
    "gencode.v36.hg38.bed.gz": "0ec51c895e05475cafdce90e83ef72beae2eee06b3fbe5544821ebd56bb1d423",
    "gencode.vM25.mm10.bed.gz": "0e4497a94a8830a2d386f66836f6fec7d0669fdf3ee8ec62f06196117d23e14e",
    "gencode.vM31.mm39.bed.gz": "ce6c63a5ab350fd40e4b75ea1b5295745f70114cb19d5717e938a39f02b96ca2",
    "HM27.ordering.tsv.gz": "5efacd18ea2d68fcaea11be183c2b3ea8eee22b5253ded032cb4799ee2c5e1b3",
    "HM27.hg38.coord.tsv.gz": "c3a722258116011af07e35e072c97676236df8d53eb73d54c89bc092c8f13f9f",
    "HM27.hg38.mask.cm": "9b70bb7dc8393219a5a7cdc95b558532bb0382dbb311c01fcc8056bc6e99f8c1",
    "HM27.CGI.20220904.cm": "f183e6fcbe903ddb88a1c76fbeec2f93a357eb55d1951595c40e975d5eff7adb",
    "HM450.ordering.tsv.gz": "e5106a34e970f61b36fc70661239c4a1176c816f13af6a5dde61db9b2af9ae44",
    "HM450.hg38.coord.tsv.gz": "bedd968a41a2f287e18d94c86f34d46fd640086bd3c43639bd0a878ea64f3a40",
    "HM450.hg38.mask.cm": "adebc62a6e6c1a783a5cd00bf61b441ee2b72c017d7be978fbf2ee6334d04360",
    "HM450.CGI.20220904.cm": "61acf5ef9d4c77819d1e4ec363b0d62e1608697b8b2062422cec74633e6c9c7a",
    "EPIC.ordering.tsv.gz": "a55f9587ec0228406bb731a56bebb54bbde7f898d53c2afcfdd50b1b3e950d01",
    "EPIC.hg38.coord.tsv.gz": "08904e7dd06f0df739951eec6b672723021f2a25d704ead436145eff650703e7",
    "EPIC.hg38.mask.cm": "28a4d03b714fe84fb64985fd9ed4826c51f7d619e9361d249bbce80e3f0d447e",
    "EPIC.CGI.20220904.cm": "e5ab587e836d60c6bbaeb6c8005aeee306b0056130eb2111b6233cd38dea6f44",
    "EPICv2.ordering.tsv.gz": "52f8c45dc9d90c59367e020489a295b4b0c4f434e20930c44fe6cc079ba2de7d",
    "EPICv2.hg38.coord.tsv.gz": "6c2213eff46a14a1cb414f60b2f12ec25bfce949c2419498a919c316aa9be12e",
    "EPICv2.hg38.mask.cm": "7463ce67bb26904e8ef236f1befffbac8db1c2e4ac07fc3d6d7eb2b8072782d0",
    "EPICv2.CGI.20220904.cm": "e98a31229f7661195a626eda5490bf00f56e701896ad01b780f643268ab2c826",
    "MSA.ordering.tsv.gz": "f89fa5ff525b4fd08b9c24303eabf8dc697fadbd4f35a1b606d19e4fb2199b2c",
    "MSA.hg38.coord.tsv.gz": "08f4c9a307cbbc271007c6d1318435df9877d04cd46a3f9a8e2c80d6529227fc",
    "MSA.hg38.mask.cm": "928e9f782e7d23bd33d81e073f7185d957f3f1b1dad27691dc37f2f0aa1d178e",
    "MSA.CGI.20220904.cm": "9274d57343b7c3e69d574c1c8171a7696e42dd6f5dae02b62e85caabcf31ed37",
    "MM285.ordering.tsv.gz": "6d199c9f5363ed00536f77165847f76bfe3ff7aac4fef1b409a4754f54dc1a6d",
    "MM285.mm10.coord.tsv.gz": "5e47aa327e69cdb7b360c975b7b9ddb38fa5c31059c30aabbb882370f298b4fa",
    "MM285.mm39.coord.tsv.gz": "6dc8783cd04ba9eb4cfa8bf637aa2851c3cb464951a6e0ba2d4f27bdd600cafb",
    "MM285.mm10.mask.cm": "aafc155b36c4da8834bca30064cbdf75f126e11c5cb0b5c022c56119a87219cc",
    "MM285.mm39.mask.cm": "6f8aed63c75ff0408997b437ff9c3aaf4c6a94223320ce11ce8e1f23aa1c1326",
    "MM285.CGI.20220904.cm": "aa84355ea80709492f36926de2ccff201bc4dfb083a4275bc69b70517ee1f803",
}
# The sets of the islands' file, in its order, and the place of M_general among the masks.
_RELATIONS = ("Island", "OpenSea", "Shelf", "Shore")
GENERAL_MASK = {
    "HM27.hg38": 14,
    "HM450.hg38": 21,
    "EPIC.hg38": 21,
    "EPICv2.hg38": 21,
    "MSA.hg38": 22,
    "MM285.mm10": 107,
    "MM285.mm39": 0,
}
_SET_HEAD = struct.Struct("<9xQ")


def _file(array: str, path: str, instead: str = "") -> Path:
    name = f"{array}.{Path(path).name.removeprefix(f'{array}.')}"
    return _download.fetch(f"{_download.GITHUB}/{RELEASE}/{array}/{path}", CHECKSUMS[name], instead, name)


def _probe_sets(path: Path) -> Bools:
    """Return sets x probes. A set in a .cm file is a signature, a format, the number of probes and their bits."""
    content = gzip.decompress(path.read_bytes())
    (n_probes,) = _SET_HEAD.unpack_from(content)
    sets = np.frombuffer(content, np.uint8).reshape(-1, _SET_HEAD.size + (n_probes + 7) // 8)
    return np.unpackbits(sets[:, _SET_HEAD.size :], axis=1, count=n_probes, bitorder="little").view(bool)


def _transcripts(path: Path) -> pd.DataFrame:
    """Return the transcripts of a BED12 file whose fourteenth column names their genes."""
    columns = {
        0: "Chromosome",
        1: "Start",
        2: "End",
        5: "strand",
        6: "cds_start",
        7: "cds_end",
        10: "sizes",
        13: "gene",
    }
    table = pd.read_csv(path, sep="\t", header=None, usecols=list(columns), dtype={10: "str"}, na_filter=False)
    table = table.rename(columns=columns)
    sizes, plus = table.pop("sizes").str.split(","), table["strand"] == "+"
    coding = table["cds_start"] < table["cds_end"]
    first = sizes.str[0].where(plus, sizes.str[-1]).astype(np.int64)
    start = table["Start"].where(plus, table["End"] - first)
    cds = {name: table[name].where(coding) for name in ("cds_start", "cds_end")}
    return table.assign(exon_start=start, exon_end=start + first, **cds)


def ordering(array: str, instead: str = "") -> Path:
    """Return the file that lists an array's probes, with their beads and colours."""
    return _file(array, f"{array}.ordering.tsv.gz", instead)


def places(array: str, build: str, instead: str = "") -> pd.DataFrame:
    """Return each probe's chromosome, 0-based position and design, under the names that the lab's manifests use."""
    order, located = ordering(array, instead), _file(array, f"{array}.{build}.coord.tsv.gz", instead)
    probes = pd.read_csv(order, sep="\t", usecols=["Probe_ID", "col"], dtype="str")
    table = pd.read_csv(located, sep="\t", usecols=["CpG_chrm", "CpG_beg"], dtype={"CpG_chrm": "str"})
    return table.assign(type=np.where(probes["col"].isin(["G", "R"]), "I", "II")).set_index(probes["Probe_ID"])


def annotation(array: str, build: str) -> pd.DataFrame:
    """Return each probe's ``gene``, ``gene_group``, ``island_relation`` and whether it is ``masked``."""
    masks, islands = (_probe_sets(_file(array, path)) for path in (f"{array}.{build}.mask.cm", "KYCG/CGI.20220904.cm"))
    name, probes = f"gencode.{GENCODE[build]}.{build}.bed.gz", places(array, build)
    address = f"{_download.GITHUB}/{GENOMES}/{build}/genes.bed.gz"
    transcripts = _transcripts(_download.fetch(address, CHECKSUMS[name], name=name))
    sites = pd.DataFrame({"Chromosome": probes["CpG_chrm"], "Start": probes["CpG_beg"], "End": probes["CpG_beg"] + 1})
    table = describe_links(overlapped_parts(sites, transcripts), len(sites))[["gene", "gene_group"]]
    # A CpG on a border is in two sets, and counts for the one nearer the island.
    relation = np.select([islands[_RELATIONS.index(each)] for each in ISLANDS], range(4), -1)
    table = table.replace("", None).astype("str").set_axis(probes.index)
    return table.assign(
        island_relation=pd.Series(pd.Categorical.from_codes(relation, ISLANDS), probes.index).astype("str"),
        masked=pd.array(masks[GENERAL_MASK[f"{array}.{build}"]], "boolean"),
    )
