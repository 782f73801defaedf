"""Files that are downloaded once and then kept."""

import gzip
import os
import zlib
from pathlib import Path
from typing import Any

from dmrkit._core.report import logger, progress

GITHUB = "https://raw.githubusercontent.com"
MAX_DOWNLOAD = 50 * 2**30
_TIMEOUT = 60
_PIECE = 2**20


def cache_folder() -> Path:
    """Return the folder that ``DMRKIT_DATA`` names, or else the system's place for caches."""
    import pooch  # noqa: PLC0415 (slow to import)

    return Path(os.environ.get("DMRKIT_DATA") or pooch.os_cache("dmrkit")).expanduser()


def _save(url: str, target: str, _: Any) -> None:
    """Download for pooch, which keeps the file only if this returns. Gzip's checksum stands in for a missing one."""
    import requests  # noqa: PLC0415 (slow to import)

    logger.warning("Downloading %s", url)
    with requests.get(url, stream=True, timeout=_TIMEOUT, headers={"Accept-Encoding": "identity"}) as response:
        response.raise_for_status()
        announced = int(response.headers.get("Content-Length", 0))
        with Path(target).open("wb") as file:
            for piece in progress(response.iter_content(_PIECE), url.rpartition("/")[2], announced // _PIECE):
                if max(announced, file.tell()) > MAX_DOWNLOAD:
                    raise ValueError(f"it has over {MAX_DOWNLOAD / 2**30:g} GiB, which is the limit")
                file.write(piece)
    if url.endswith(".gz"):
        with gzip.open(target) as content:
            if not content.seek(0, os.SEEK_END):
                raise ValueError("it is empty")


def fetch(url: str, sha256: str | None = None, instead: str = "") -> Path:
    """Return the cached file of an address, downloading it if it is absent or does not have its checksum."""
    import pooch  # noqa: PLC0415 (slow to import)

    folder, name = cache_folder(), url.rpartition("/")[2]
    level = pooch.get_logger().level
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=folder, downloader=_save))
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise OSError(
            f"Could not download {url}: {error}\nGet the file another way and put it at {folder / name} (DMRKIT_DATA "
            f"names that folder){instead and f', or {instead}'}."
        ) from error
    finally:
        pooch.get_logger().setLevel(level)
