"""The raw files of Illumina's methylation arrays."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._genome.builds import required_build
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.addresses import array_of
from dmrkit.io._annotation.arrays import BUILDS, array_named
from dmrkit.io._assemble import check_options, open_samples
from dmrkit.io._idat.channel import count_addresses
from dmrkit.io._idat.pairs import as_pair, by_sample, idats_in, is_idat
from dmrkit.io._idat.probes import choose_probes
from dmrkit.io._idat.sample import Correction
from dmrkit.io._idat.study import Settings, array_study
from dmrkit.io._samples import SampleTable
from dmrkit.io._sheets import open_sheets
from dmrkit.io._table.tables import File, Source
from dmrkit.io._zarr import check_new

_SOURCE = "the IDAT files"


def _all_found(paths: Sequence[Path]) -> dict[str, list[Path]]:
    found = by_sample(file for path in paths for file in (idats_in(path) if path.is_dir() else [path]))
    if not found:
        raise FileNotFoundError(
            f"There are no IDAT files in or below {listing(paths)}. If they are in an archive, such as GEO's RAW.tar, "
            "unpack it."
        )
    return found


def _as_listed(paths: Sequence[Path], sheet: SampleTable) -> dict[str, list[Path]]:
    """Return the files of the sheets' rows, from below their folders and those of their ``Basename``."""
    parents = list(dict.fromkeys(path.parent for path in paths))
    named = (parent / folder for parent in parents for folder in sheet.folders())
    found = _all_found([*parents, *filter(Path.is_dir, named)])
    path = " + ".join(map(str, paths))
    ids = pd.Index(list(found))
    if not (listed := sheet.listed(ids)).any():
        raise ValueError(
            f"{path} names none of the IDAT files beside it, such as {listing(ids, limit=2)}. It needs the columns "
            "Sentrix_ID and Sentrix_Position, or one of the files' names."
        )
    if lacking := sheet.left_over(ids[listed], _SOURCE):
        below = " or ".join(map(str, parents))
        raise FileNotFoundError(f"There are no IDAT files below {below} for {listing(lacking)} of {path}.")
    if not listed.all():
        logger.warning("Leaving out the IDAT files of %s, which are not in %s.", listing(ids[~listed]), path)
    return {name: found[name] for name in ids[listed]}


def _find(
    source: File | Sequence[File], samples: Source | list[Source] | None, sample_id: str | None
) -> tuple[dict[str, list[Path]], SampleTable | None]:
    """Return each sample's files, and the sample table."""
    paths = [Path(file).expanduser() for file in ([source] if isinstance(source, str | PathLike) else source)]
    if absent := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(f"There is no file or folder {listing(absent)}.")
    if not paths or any(path.is_dir() or is_idat(path) for path in paths):
        sheet = open_samples(samples, sample_id)
        return _all_found(paths), sheet
    if samples is not None:
        raise ValueError(f"{paths[0]} is read as the sample sheet, so there is no use for samples=. Pass the folder.")
    sheet = SampleTable(open_sheets(list(paths)), sample_id)
    return _as_listed(paths, sheet), sheet


def _newest_build(arrays: Sequence[str]) -> str:
    """Return the build that arrays are placed on by default."""
    newest, *older = BUILDS.get(arrays[0], ("hg38",))
    if older:
        logger.warning("The probes are placed on %s. For the older build, pass genome=%r.", newest, older[0])
    return newest


def read_idats(
    source: File | Sequence[File],
    *,
    samples: Source | list[Source] | None = None,
    probes: Source | list[Source] | None = None,
    genome: str | None = None,
    correction: Correction = "noob",
    max_detection_p: float = 0.05,
    min_beads: int = 3,
    signals: bool = False,
    sample_id: str | None = None,
    dtype: DTypeLike = np.float32,
    store: File | None = None,
) -> AnnData:
    """Read the IDAT files of 27K, 450K, EPIC, EPIC v2, MSA or mouse arrays, and correct each sample.

    The files may be gzipped. The type of array is detected from them. Several arrays are joined on the probes that they
    share.

    Parameters
    ----------
    source
        A folder, to read all files in and below it; a list of folders or files; or one or several sample sheets, to
        read only their samples, from below their folders or their column ``Basename``.
    samples
        The sample table, or a list with one for each plate. A GEO series matrix serves too, and so does a sheet with a
        row for each file, such as ArrayExpress's SDRF or the GDC's sample sheet.
    probes
        Illumina's or the Zhou lab's manifest. For several arrays, a list of them, whose first gives the positions. By
        default the arrays' manifests are downloaded once.
    genome
        The build of the manifest. Without ``probes``, ``"hg38"`` (the default) or ``"hg19"``, and for the mouse
        ``"mm39"`` (the default) or ``"mm10"``.
    correction
        ``"noob"`` removes the background and balances the dyes (Triche et al. 2013). None leaves the signals raw.
    max_detection_p
        A value with a larger detection p-value (pOOBAH, Zhou et al. 2018) is missing. 1 keeps all.
    min_beads
        A value is missing if either of its signals comes from fewer beads.
    signals
        Also keep ``layers["methylated_signal"]`` and ``layers["unmethylated_signal"]``.
    sample_id
        The column of ``samples`` to join by. By default the chip and position, or whichever holds the files' names.
    dtype
        The data type of the betas. ``float32`` has more digits than the scanner gives.
    store
        For a large study: a new zarr store to write it to, a sample at a time. The result reads from there.

    Returns
    -------
    Samples x probes, in genome order and with the SNP probes. ``X`` is M / (M + U), and the layers are ``detection_p``
    and ``n_beads``. ``obs`` has ``array_type``, ``beadchip`` and ``beadchip_position``, and ``var`` each probe's
    ``design``. ``obsm["technical"]`` has the mean signals of the control probes, and ``obsm["control_pcs"]`` their
    first two principal components.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run2", 8, 1000)
    >>> adata = dk.io.read_idats("run2/SampleSheet.csv", probes="run2/manifest.csv", genome="simulated")
    >>> adata.n_obs, sorted(adata.obsm)
    (8, ['control_pcs', 'dmrkit', 'technical'])
    """
    check_options(None, dtype, None, None)
    check_between("max_detection_p", max_detection_p, 0, 1)
    check_count("min_beads", min_beads, 0)
    if correction not in ("noob", None):
        raise ValueError(f"correction={correction!r} is neither 'noob' nor None.")
    manifests = probes if isinstance(probes, list) else [] if probes is None else [probes]
    if genome is None and not all(map(array_named, manifests)):
        required_build(genome)
    target = None if store is None else check_new(store)
    found, sheet = _find(source, samples, sample_id)
    pairs = list(map(as_pair, found.values()))
    kinds = [array_of(count_addresses(pair.green)) for pair in pairs]
    build = required_build(genome or _newest_build(kinds))
    obs = pd.DataFrame({"array_type": pd.Categorical(kinds)}, pd.Index(list(found)))
    if sheet is not None:
        obs = sheet.join(obs, _SOURCE)
    var, arrays = choose_probes({kind: pair.green for kind, pair in zip(kinds, pairs, strict=True)}, manifests, build)
    settings = Settings(correction, float(max_detection_p), int(min_beads), signals, dtype)
    return array_study(
        [(pair, arrays[kind]) for pair, kind in zip(pairs, kinds, strict=True)], obs, var, build, settings, target
    )
