"""The manifests of Illumina's arrays, by name."""

import uuid
from contextlib import suppress
from pathlib import Path

import pandas as pd

from dmrkit.io import _download, _rdata

ARRAYS = {"450k": "HM450", "epic": "EPIC", "epicv2": "EPICv2"}

_ZHOU = "zhou-lab/InfiniumAnnotationData/v8.1/Anno/{array}/{array}.{build}.manifest.tsv.gz"
_BIOCONDUCTOR = "hansenlab/IlluminaHumanMethylation450kanno.ilmn12.hg19/fdb02793ead13bf822909dd865662697368d469f/data"
_TABLES = {
    "Locations": "da047e4f89dda4731b2b67f17ae63b645650ee89189646c05f86c764bd4315d6",
    "Islands.UCSC": "e40d38512e7bf54fe3e7b7029c9769ad5207cce9e77eabc846f11fe160f5d8df",
}
_INSTEAD = "pass the path of any manifest in place of the array's name"


def _bioconductor_450k() -> pd.DataFrame:
    """Return Bioconductor's tables. Reading them takes half a minute, so the result is kept beside them."""
    kept = _download.cache_folder() / f"450k-hg19-{_TABLES['Locations'][:8]}.parquet"
    if kept.exists():
        return pd.read_parquet(kept)
    files = {
        name: _download.fetch(f"{_download.GITHUB}/{_BIOCONDUCTOR}/{name}.rda", sha, _INSTEAD)
        for name, sha in _TABLES.items()
    }
    table = pd.concat([_rdata.as_frame(_rdata.load(file)[name]) for name, file in files.items()], axis=1)
    table = table.rename_axis("probe_id").replace("", None)
    # A shared cache may be read-only.
    with suppress(OSError):
        partial = kept.with_suffix(f".{uuid.uuid4().hex}.part")
        table.to_parquet(partial)
        partial.replace(kept)
    return table


def array_manifest(array: str, build: str) -> pd.DataFrame | Path:
    """Return the table or the file that places an array's probes on a build."""
    if build not in ("hg19", "hg38"):
        raise ValueError(f"There are manifests of {array!r} for genome='hg19' and 'hg38'; for {build!r}, {_INSTEAD}.")
    if (array, build) == ("450k", "hg19"):
        return _bioconductor_450k()
    return _download.fetch(f"{_download.GITHUB}/{_ZHOU.format(array=ARRAYS[array], build=build)}", instead=_INSTEAD)
