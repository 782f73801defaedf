"""The object that a tool was called on, and how its matrix is to be read."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dmrkit._core.chunks import map_chunks, n_threads
from dmrkit._core.container import Data, Samples, genome_of, modality
from dmrkit._core.params import Params, Scale
from dmrkit._core.values import Chunk, Pools, Values
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger


class Source:
    """A tool's checked input. ``key`` names a result that the tool starts from, and so picks a MuData's modality."""

    def __init__(
        self,
        tool: str,
        data: Data,
        mod: str | None = None,
        layer: str | None = None,
        scale: Scale | None = None,
        n_jobs: int | None = None,
        *,
        key: str | None = None,
    ) -> None:
        n_threads(n_jobs)
        self.tool = tool
        self.data = data
        self.mod = mod
        self.layer = layer
        self.scale = scale
        self.n_jobs = n_jobs
        self.key = key
        self.adata = modality(data, mod, key)
        check_unique(self.adata.obs_names, "Sample ids (obs_names)")
        check_unique(self.adata.var_names, "Probe ids (var_names)")

    @property
    def params(self) -> Params:
        """The arguments that say how the matrix is read."""
        return {"layer": self.layer, "scale": self.scale, "n_jobs": self.n_jobs}

    @property
    def samples(self) -> Samples:
        """Where the variable and the covariates are looked up."""
        return Samples(self.data, self.adata)

    @cached_property
    def places(self) -> Genome:
        """The probes that have coordinates, in genome order. Only these can be part of a region."""
        genome = genome_of(self.adata)
        n_unplaced = self.adata.n_vars - len(genome.columns)
        if n_unplaced:
            logger.warning("Leaving out %d probes without coordinates.", n_unplaced)
        return genome

    @property
    def places_params(self) -> Params:
        """What a result of regions records of :attr:`places`."""
        return {"n_without_coordinates": self.adata.n_vars - len(self.places.columns)}

    def values(self, rows: Ints | None = None, pools: Pools | None = None, model: Model | None = None) -> Values:
        """Return a reader of the samples at ``rows``; by default of all, in the order of their ids."""
        if rows is None:
            rows = np.argsort(self.adata.obs_names.to_numpy(str))
        return Values(self.adata, self.layer, self.scale, rows, pools, model)

    def map_chunks[T](
        self,
        values: Values,
        columns: Ints,
        work: Callable[[Chunk], T],
        bounds: Ints | None = None,
        *,
        overlap: int = 0,
        reads: bool = True,
    ) -> T:
        """Apply ``work`` to chunks of the probes at ``columns``, on the tool's threads, and join the results."""
        return map_chunks(
            values, columns, work, label=self.tool, n_jobs=self.n_jobs, bounds=bounds, overlap=overlap, reads=reads
        )
