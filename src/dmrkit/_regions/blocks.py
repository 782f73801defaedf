"""Blocks of correlated neighbouring probes."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.call import OnValues, Tool
from dmrkit._core.results import Result, result_keys
from dmrkit._core.tables import probe_table
from dmrkit._core.values import Chunk, Values
from dmrkit._design.provenance import describe_inputs
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.correlation import neighbour_correlations, variation_states
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import estimable
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._methods.shared.method import Method, usable
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.log import logger


class Blocks(NamedTuple):
    """Runs of the probes that vary."""

    state: Codes
    """For every probe with coordinates."""
    bounds: Ints
    """Among those that are OK."""

    @property
    def kept(self) -> Ints:
        """The positions of the blocks' probes among those with coordinates."""
        return np.flatnonzero(self.state == status.OK)

    @property
    def ids(self) -> Ints:
        """The block of every probe with coordinates, or -1."""
        ids = np.full(len(self.state), -1)
        ids[self.kept] = run_ids(self.bounds)
        return ids


class _Survey(NamedTuple):
    state: Codes
    correlations: Floats
    """Of each probe with the next."""


@dataclass(kw_only=True)
class SegmentBlocks(OnValues, Tool):
    """To be removed."""

    name = "segment_blocks"
    key_added: str = "blocks"
    rho: float = 0.5
    max_gap: int | None = 1000

    def fingerprint(self) -> str:
        """Digest what blocks depend on: the samples, the probes' places, and the values of some probes."""
        columns, places = self.places.columns, self.places.offsets.astype("<i8")
        spot_check = np.nan_to_num(self.values.read(columns[:: len(columns) // 64 + 1])).astype("<f4")
        samples = "\t".join(self.adata.obs_names[self.values.rows]).encode()
        return hashlib.sha256(samples + places.tobytes() + spot_check.tobytes()).hexdigest()

    def segment(self, model: Model | None = None) -> Blocks:
        """Join the probes that vary, and that say something of a ``model``. No other joins a block or ends one."""
        check_between("rho", self.rho, -1, 1)
        max_gap = CHROMOSOME_SPACING // 2 if self.max_gap is None else as_gap("max_gap", self.max_gap)

        def survey(chunk: Chunk) -> _Survey:
            # A chunk reaches one probe into the next.
            own = chunk.betas[: chunk.bounds[-1]]
            state = variation_states(own)
            if model is not None and len(gappy := np.flatnonzero(np.isnan(own.sum(axis=1)) & (state == status.OK))):
                state[gappy[~estimable(model, own[gappy])]] = status.NOT_ESTIMABLE
            return _Survey(state, neighbour_correlations(chunk.betas))

        state, correlations = self.map_chunks(self.places.columns, survey, overlap=1)
        kept = usable(self, state)
        correlations = correlations[kept[:-1]]
        if len(apart := np.flatnonzero(np.diff(kept) > 1)):
            pairs = self.places.columns[np.column_stack([kept[apart], kept[apart + 1]]).ravel()]
            correlations[apart] = self.map_chunks(
                pairs, lambda chunk: neighbour_correlations(chunk.betas)[::2], np.arange(0, len(pairs) + 1, 2)
            )
        close = np.diff(self.places.offsets[kept]) <= max_gap
        return Blocks(state, bounds_of(close & (correlations > self.rho)))

    def compute(self) -> Result:
        blocks = self.segment()
        values = self.values
        regions = self.places.spans(blocks.kept, blocks.bounds)
        self.params |= {
            "scale": values.scale,
            "n_clipped": int(values.clipped.sum()),
            "fingerprint": self.fingerprint(),
        }
        logger.info(
            "segment_blocks: %d blocks, %d of them with several CpGs.", len(regions), (regions["n_cpgs"] > 1).sum()
        )
        probes = probe_table(self.adata, regions, self.places.columns, blocks.ids, blocks.state)
        return Result(probes, regions, {"inputs": describe_inputs(self.data, self.adata, self.params, probes)})


def stored_or_new_blocks(call: Method, key: str) -> Blocks:
    """Return the stored blocks if they were made from these data, else new ones, and record their parameters."""
    fresh = SegmentBlocks(call.adata, layer=call.layer, scale=call.scale, n_jobs=call.n_jobs, key_added=call.key_added)
    fresh.places, stored = call.places, None
    if key != "blocks" or key in result_keys(call.adata):
        stored = Result.read(call.adata, key, "segment_blocks")
        fresh.rho, fresh.max_gap = stored.params["rho"], stored.params.get("max_gap")
    call.params |= {"rho": fresh.rho, "max_gap": fresh.max_gap}
    if stored is None:
        # Samples that the design drops have no say.
        fresh.values = Values(call.adata, call.layer, call.scale, call.design.rows)
        return fresh.segment(call.values.model)

    if len(stored.probes) and stored.params["fingerprint"] == fresh.fingerprint():
        probes = stored.probes.iloc[call.places.columns]
        ids = probes["region"].dropna().to_numpy(np.int64)
        state = pd.Index(status.LABELS).get_indexer(probes["status"]).astype(np.int8)
        return Blocks(state, bounds_of(np.diff(ids) == 0))
    logger.warning(
        "The blocks in %r were made from other samples, probes or values. Segmenting again with rho=%g.",
        key,
        fresh.rho,
    )
    return fresh.segment()
