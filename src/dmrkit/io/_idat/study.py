"""A study of arrays, in memory or in a store, read a sample at a time."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.container import record, record_build, set_metadata
from dmrkit._utils.files import blaming
from dmrkit._utils.log import logger, progress
from dmrkit.io._counts.spool import spool
from dmrkit.io._idat.controls import components
from dmrkit.io._idat.layout import Layout, fitting
from dmrkit.io._idat.pairs import Pair
from dmrkit.io._idat.probes import FEWEST_FOR_SEX, Array, on_chromosome
from dmrkit.io._idat.sample import SIGNALS, Correction, Row, measure
from dmrkit.io._read_zarr import read_zarr
from dmrkit.io._zarr import new_store

_BLOCK_VALUES = 2**23


@dataclass(frozen=True)
class Settings:
    """The arguments of :func:`dmrkit.io.read_idats` that shape the values."""

    correction: Correction
    max_detection_p: float
    min_beads: int
    signals: bool
    dtype: DTypeLike

    @property
    def kinds(self) -> dict[str | None, DTypeLike]:
        """The type of each layer, and of ``X`` under None."""
        signals: dict[str | None, DTypeLike] = dict.fromkeys(SIGNALS if self.signals else (), np.float32)
        return {None: self.dtype, "detection_p": np.float32, "n_beads": np.uint8, **signals}


def _rows(
    samples: Sequence[tuple[Pair, Array]], var: pd.DataFrame, settings: Settings, described: list[dict[str, Any]]
) -> Iterator[Row]:
    """Yield each sample's values, and append what is known of its array to ``described``."""
    layouts: dict[int, Layout] = {}
    sexes = {f"{name.lower()}_intensity": on_chromosome(var, name) for name in "XY"}
    for pair, array in progress(samples, "Reading IDAT files", len(samples)):
        channels = pair.read()
        addresses = channels[0].addresses
        # Batches of one array differ in a few bead types.
        if len(addresses) not in layouts or not np.array_equal(layouts[len(addresses)].addresses, addresses):
            layouts[len(addresses)] = Layout.of(fitting([array.manifest], addresses, pair.green), addresses, array.ids)
        signals = measure(pair, channels, layouts[len(addresses)], settings.correction)
        row = array.merged(signals.row(settings.max_detection_p, settings.min_beads))
        for name, columns in sexes.items():
            totals = np.nan_to_num(row[SIGNALS[0]][columns] + row[SIGNALS[1]][columns])
            signals.technical[name] = float(np.median(totals)) if len(columns) >= FEWEST_FOR_SEX else np.nan
        described.append({"beadchip": channels[0].chip, "beadchip_position": channels[0].position, **signals.technical})
        yield row


def _annotation(
    obs: pd.DataFrame, var: pd.DataFrame, build: str, settings: Settings, described: list[dict[str, Any]]
) -> AnnData:
    technical = pd.DataFrame(described, obs.index)
    labels = {
        name: technical.pop(name).replace("", None).astype("str").astype("category")
        for name in technical.filter(like="beadchip")
    }
    study = AnnData(
        obs=obs.assign(**{name: own for name, own in labels.items() if name not in obs}),
        var=var,
    )
    set_metadata(study, scale="beta")
    step = {
        "correction": settings.correction or "none",
        "max_detection_p": settings.max_detection_p,
        "min_beads": settings.min_beads,
    }
    record(study, max_detection_p=settings.max_detection_p, preprocessing={"idats": step})
    study.obsm["technical"], study.obsm["control_pcs"] = technical, components(technical)
    record_build(study, build)
    logger.info("Read %d samples x %d probes from IDAT files.", *study.shape)
    return study


def array_study(
    samples: Sequence[tuple[Pair, Array]],
    obs: pd.DataFrame,
    var: pd.DataFrame,
    build: str,
    settings: Settings,
    store: Path | None,
) -> AnnData:
    """Return the study of ``samples``, which are in the order of ``obs``."""
    described: list[dict[str, Any]] = []
    rows = _rows(samples, var, settings, described)
    if store is None:
        matrices: dict[Any, Any] = {name: np.empty((len(obs), len(var)), kind) for name, kind in settings.kinds.items()}
        for i, row in enumerate(rows):
            for name, matrix in matrices.items():
                matrix[i] = row[name]
        study = _annotation(obs, var, build, settings, described)
        study.X = matrices.pop(None)
        study.layers.update(matrices)
        return study
    # The files hold a sample each, and the store's chunks some probes of all samples.
    with blaming(store), tempfile.TemporaryFile(dir=store.parent) as file:
        spooled = [{name: spool(file, row[name]) for name in settings.kinds} for row in rows]
        with new_store(_annotation(obs, var, build, settings, described), store) as new:
            for name, kind in settings.kinds.items():
                target = new(name, kind)
                step = target.chunks[1] * max(_BLOCK_VALUES // np.prod(target.chunks), 1)
                for first in progress(firsts := range(0, len(var), step), f"Writing {target.basename}", len(firsts)):
                    target[:, first : first + step] = np.stack([own[name].read(first, first + step) for own in spooled])
    return read_zarr(store)
