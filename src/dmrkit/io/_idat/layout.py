"""Where each probe's signals lie in the files of one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmrkit._genome.probe_ids import is_snp
from dmrkit._kernels.jit import Bools, Ints
from dmrkit.io._annotation.addresses import KINDS, Addresses, array_of
from dmrkit.io._assemble import MIN_MATCH
from dmrkit.io._idat.controls import group_members


def _misfit(manifest: Addresses, addresses: pd.Index) -> str | None:
    """Say why a manifest is not that of a file. The arrays share many addresses, but use them for other probes."""
    array, probes = array_of(len(addresses)), manifest.probes
    if array in KINDS and manifest.array not in (None, array):
        return f"{manifest.name} is for the array {manifest.array!r}"
    own = np.r_[probes["a"], probes["b"][probes["b"] > 0], manifest.controls.index.to_numpy(np.int64)]
    shared = np.count_nonzero(addresses.get_indexer(own) >= 0)
    if shared < MIN_MATCH * max(len(own), len(addresses)):
        return f"{manifest.name} has {len(own):,} addresses, and {shared:,} of them are in the file"
    if probes["red"][probes["b"] > 0].nunique() < 2:
        return f"{manifest.name} lacks type I probes of both colours, which show the background"
    return None


def fitting(manifests: Sequence[Addresses], addresses: NDArray[np.int32], file: Path) -> Addresses:
    """Return the first manifest that is that of a file."""
    index, reasons = pd.Index(addresses.astype(np.int64)), []
    if not index.is_unique:
        raise ValueError(f"{file} is damaged: some of its addresses are repeated. Copy or download it again.")
    for manifest in manifests:
        if (reason := _misfit(manifest, index)) is None:
            return manifest
        reasons.append(reason)
    raise ValueError(
        f"No manifest fits {file}, which has {len(index):,} addresses (array {array_of(len(index))!r}): "
        f"{'; '.join(reasons)}. Pass the whole manifest of each array as probes=."
    )


TYPE_I, TYPE_II, OUT_OF_BAND = 1, 2, 3


@dataclass(frozen=True)
class Layout:
    """Positions among a sample's green signals followed by its red ones."""

    addresses: NDArray[np.int32]
    methylated: NDArray[np.uint32]
    unmethylated: NDArray[np.uint32]
    """Of the probes asked for. Those that the files lack lie at the position after the last."""
    roles: NDArray[np.uint8]
    """Of each signal: in band for a type of probe, out of band, or 0 for those of controls and SNPs."""
    controls: dict[str, Ints]
    """Each group's positions within a channel."""

    @classmethod
    def of(cls, manifest: Addresses, addresses: NDArray[np.int32], ids: pd.Index) -> Self:
        """Lay out the probes ``ids``. The background is estimated from all of the manifest's."""
        index, probes, n = pd.Index(addresses.astype(np.int64)), manifest.probes, len(addresses)
        first, red = (probes["b"] > 0).to_numpy(), probes["red"].to_numpy()
        a = index.get_indexer(probes["a"])
        b = np.where(first, index.get_indexer(probes["b"]), a)
        present: Bools = (a >= 0) & (b >= 0)
        # Type II has one bead type, which is green where it is methylated and red where it is not.
        signals = np.where(present, [b + n * (first & red), a + n * (~first | red)], 2 * n).astype(np.uint32)
        roles, counted = np.zeros(2 * n, np.uint8), present & ~is_snp(probes.index)
        roles[signals[:, counted]] = np.where(first[counted], TYPE_I, TYPE_II)
        roles[(signals[:, counted & first] + n) % (2 * n)] = OUT_OF_BAND
        places = index.get_indexer(manifest.controls.index)
        controls = {name: places[own & (places >= 0)] for name, own in group_members(manifest.controls).items()}
        methylated, unmethylated = signals.take(probes.index.get_indexer(ids), axis=1)
        return cls(addresses.copy(), methylated, unmethylated, roles, controls)
