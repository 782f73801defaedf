"""The manifests of Illumina's arrays, by name."""

import os
import re
from pathlib import Path

import pandas as pd

from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io import _download
from dmrkit.io._annotation import zhou
from dmrkit.io._table import r_objects

ARRAYS = {"27k": "HM27", "450k": "HM450", "epic": "EPIC", "epicv2": "EPICv2", "msa": "MSA", "mouse": "MM285"}
BUILDS = {**dict.fromkeys(ARRAYS, ("hg38", "hg19")), "msa": ("hg38",), "mouse": ("mm39", "mm10")}
"""Those that each array has positions on, the newest first."""

_MANIFEST = "zhou-lab/InfiniumAnnotationData/v8.1/Anno/{array}/{array}.{build}.manifest.tsv.gz"
_BIOCONDUCTOR = "hansenlab/IlluminaHumanMethylation450kanno.ilmn12.hg19/fdb02793ead13bf822909dd865662697368d469f/data"
_TABLES = {
    "Locations": "da047e4f89dda4731b2b67f17ae63b645650ee89189646c05f86c764bd4315d6",
    "Islands.UCSC": "e40d38512e7bf54fe3e7b7029c9769ad5207cce9e77eabc846f11fe160f5d8df",
}
_SESAME_450K = "zwdzwd/sesame/ba8a4d950b136aa0c751442dc9422dc8c3bb60ab/data/hm450.ordering.rda"
_SESAME_450K_CHECKSUM = "2794ce48705ff8bc06831bb1526d5c5e7f7d6371da459b3ae2ea6bfb65198ca2"
_INSTEAD = "pass the path of any manifest in place of the array's name"


def array_named(source: object) -> str | None:
    """Return the array that ``probes=`` names, or None for a table. Raise for a word that is neither."""
    if not isinstance(source, str):
        return None
    if source.lower() in ARRAYS:
        return source.lower()
    if re.fullmatch(r"[\w -]+(\.\d)?", source) and not Path(source).exists():
        raise FileNotFoundError(
            f"{source!r} is no file, and none of the arrays {listing(ARRAYS)}. For another array, pass its manifest."
        )
    return None


def _designs_450k() -> pd.DataFrame:
    file = _download.fetch(f"{_download.GITHUB}/{_SESAME_450K}", _SESAME_450K_CHECKSUM, "use Illumina's manifest")
    table = pd.DataFrame(r_objects.as_frame(r_objects.load(file)["hm450.ordering"]))
    return pd.DataFrame({"design": table["DESIGN"].astype("str").array}, pd.Index(table["Probe_ID"], dtype="str"))


def with_designs(manifest: pd.DataFrame, array: str) -> pd.DataFrame:
    """Add the probes' types to the 450K on hg19, whose table of positions is the only one without them."""
    if (array, manifest.attrs["genome"]) != ("450k", "hg19"):
        return manifest
    try:
        known = _download.kept_table(f"450k-designs-{_SESAME_450K_CHECKSUM[:8]}", _designs_450k)
    except OSError as error:
        logger.warning("The probes of %r have no types, which normalisation needs. %s", array, error)
        return manifest
    return manifest.assign(design=known["design"].reindex(manifest.index))


def _bioconductor_450k() -> pd.DataFrame:
    files = {
        name: _download.fetch(f"{_download.GITHUB}/{_BIOCONDUCTOR}/{name}.rda", sha, _INSTEAD)
        for name, sha in _TABLES.items()
    }
    table = pd.concat([r_objects.as_frame(r_objects.load(file)[name]) for name, file in files.items()], axis=1)
    return table.rename_axis("probe_id").replace("", None)


def array_places(array: str, build: str) -> pd.DataFrame | Path:
    """Return the table or the file that places an array's probes on a build."""
    if build not in BUILDS[array]:
        known = " and ".join(map(repr, sorted(BUILDS[array])))
        raise ValueError(f"There are manifests of {array!r} for genome={known}; for {build!r}, {_INSTEAD}.")
    if (array, build) == ("450k", "hg19"):
        return _download.kept_table(f"450k-hg19-{_TABLES['Locations'][:8]}", _bioconductor_450k)
    address = _MANIFEST.format(array=ARRAYS[array], build=build)
    # The whole manifest is large and has no published checksum, so but for hg19 it serves only if it is at hand.
    if build != "hg19" and not os.access(_download.cache_folder() / Path(address).name, os.R_OK):
        return zhou.places(ARRAYS[array], build, _INSTEAD)
    return _download.fetch(f"{_download.GITHUB}/{address}", instead=_INSTEAD)


def with_annotation(manifest: pd.DataFrame, array: str) -> pd.DataFrame:
    """Add genes, the mask and, if there are none, islands. They go by probe id, so those of hg38 serve hg19 too."""
    build = manifest.attrs["genome"].replace("hg19", "hg38")
    name = f"{array}-{build}-annotation-{zhou.RELEASE[-8:]}-{zhou.GENOMES[-8:]}"
    try:
        known = _download.kept_table(name, lambda: zhou.annotation(ARRAYS[array], build))
    except OSError as error:
        logger.warning(
            "The probes of %r have their positions, but no genes%s or mask. %s Then add them with "
            "dmrkit.pp.add_coordinates. Or give dmrkit.tl.annotate your own genes= and islands=.",
            array,
            "" if "island_relation" in manifest else ", islands",
            error,
        )
        return manifest
    if "island_relation" in manifest:
        known = known.drop(columns="island_relation")
    return manifest.assign(**known.reindex(manifest.index))
