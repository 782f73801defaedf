"""Blocks of correlated neighbouring probes, as gbdmr defines them (Wu et al. 2024, doi:10.1186/s12859-024-05711-y)."""

import hashlib
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.probes import usable
from dmrkit._analysis.study import Study
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.correlation import neighbour_correlations, variation_states
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import estimable
from dmrkit._kernels.runs import (
    bounds_of,
    run_ids,
)
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.log import logger

# The defaults of segment_blocks, which apply where it has not been run.
_DEFAULT_KEY = "blocks"
_DEFAULT_RHO = 0.5
_DEFAULT_MAX_GAP = 1000

_N_PROBES_IN_FINGERPRINT = 64


class Blocks(NamedTuple):
    """Runs of the probes that vary."""

    state: Codes
    """The status of every probe with coordinates."""
    bounds: Ints
    """The bounds of the blocks, among the probes that are OK."""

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
    """The correlation of each probe with the next."""


def _survey(model: Model | None, chunk: Chunk) -> _Survey:
    """Say which probes of a chunk can be in a block, and correlate each with the next."""
    # The last row of a chunk is the first probe of the next one.
    own = chunk.betas[: chunk.bounds[-1]]
    state = variation_states(own)
    if model is not None:
        incomplete = np.flatnonzero(np.isnan(own.sum(axis=1)) & (state == status.OK))
        if len(incomplete):
            state[incomplete[~estimable(model, own[incomplete])]] = status.NOT_ESTIMABLE
    return _Survey(state, neighbour_correlations(chunk.betas))


def _pair_correlations(chunk: Chunk) -> Floats:
    """Return the correlation of a chunk's first probe with its second, of its third with its fourth, and so on."""
    return neighbour_correlations(chunk.betas)[::2]


def segment(source: Source, values: Values, rho: float, max_gap: int | None, model: Model | None = None) -> Blocks:
    """Join the probes that vary, and that say something of a ``model``. No other joins a block or ends one."""
    check_between("rho", rho, -1, 1)
    # Even without a limit, a block ends with its chromosome.
    gap = CHROMOSOME_SPACING // 2 if max_gap is None else as_gap("max_gap", max_gap)

    places = source.places
    survey = source.map_chunks(values, places.columns, partial(_survey, model), overlap=1)
    kept = usable(source.tool, survey.state)
    correlations = survey.correlations[kept[:-1]]

    # The probes on either side of an unusable one become neighbours, and are read again as a pair.
    apart = np.flatnonzero(np.diff(kept) > 1)
    if len(apart):
        pairs = np.column_stack([kept[apart], kept[apart + 1]]).ravel()
        pair_bounds = np.arange(0, len(pairs) + 1, 2)
        correlations[apart] = source.map_chunks(values, places.columns[pairs], _pair_correlations, pair_bounds)

    close = np.diff(places.offsets[kept]) <= gap
    return Blocks(survey.state, bounds_of(close & (correlations > rho)))


def fingerprint(source: Source, values: Values) -> str:
    """Digest what blocks depend on: the samples, the probes' places, and the values of some probes."""
    samples = "\t".join(source.adata.obs_names[values.rows]).encode()
    offsets = source.places.offsets.astype("<i8")
    columns = source.places.columns
    stride = len(columns) // _N_PROBES_IN_FINGERPRINT + 1
    some_values = np.nan_to_num(values.read(columns[::stride])).astype("<f4")
    return hashlib.sha256(samples + offsets.tobytes() + some_values.tobytes()).hexdigest()


def _from_table(probes: pd.DataFrame) -> Blocks:
    """Return the blocks of a stored table, given its rows for the probes with coordinates in genome order."""
    ids = probes["region"].dropna().to_numpy(np.int64)
    state = pd.Index(status.LABELS).get_indexer(probes["status"]).astype(np.int8)
    return Blocks(state, bounds_of(np.diff(ids) == 0))


def stored_or_new_blocks(study: Study, key: str) -> tuple[Blocks, Params]:
    """Return the stored blocks if they were made from these data, else new ones, with their ``rho`` and ``max_gap``."""
    source = study.source
    if key == _DEFAULT_KEY and key not in result_keys(study.adata):
        # Samples that the design drops have no say.
        values = source.values(study.design.rows)
        blocks = segment(source, values, _DEFAULT_RHO, _DEFAULT_MAX_GAP, study.values.model)
        return blocks, {"rho": _DEFAULT_RHO, "max_gap": _DEFAULT_MAX_GAP}

    stored = Result.read(study.adata, key, "segment_blocks")
    rho = stored.params["rho"]
    max_gap = stored.params.get("max_gap")
    values = source.values()
    if len(stored.probes) and stored.params["fingerprint"] == fingerprint(source, values):
        blocks = _from_table(stored.probes.iloc[source.places.columns])
    else:
        logger.warning(
            "The blocks in %r were made from other samples, probes or values. Segmenting again with rho=%g.", key, rho
        )
        blocks = segment(source, values, rho, max_gap)
    return blocks, {"rho": rho, "max_gap": max_gap}
