"""A call of a tool as a typed record: its fields are the arguments, and :func:`public` makes them a function's."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from anndata import AnnData

from dmrkit._core.chunks import map_chunks, n_threads
from dmrkit._core.container import Data, Samples, genome_of, modality
from dmrkit._core.output import _withheld
from dmrkit._core.params import Scale
from dmrkit._core.results import Result, check_free, check_key
from dmrkit._core.values import Chunk, Values
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed, as_seed  # noqa: F401


@dataclass
class Call:
    """The object to work on. Making a call checks its arguments; nothing is computed before ``run``."""

    name: ClassVar[str] = "dmrkit"
    data: Data
    _: KW_ONLY
    mod: str | None = None

    def __post_init__(self) -> None:
        self.adata = self._modality(self.data)
        self.params: dict[str, Any] = {"tool": self.name} | {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        """What is stored with the result: the arguments, and what was decided from them."""
        check_unique(self.adata.obs_names, "Sample ids (obs_names)")
        check_unique(self.adata.var_names, "Probe ids (var_names)")

    @classmethod
    def again(cls, adata: AnnData, params: Mapping[str, Any], **changes: Any) -> Self:
        """Return the call that a stored result's ``params`` came from, for this object."""
        arguments = {field.name: params[field.name] for field in fields(cls) if field.name in params}
        return cls(adata, **arguments | {"mod": None} | changes)

    def _modality(self, data: Data) -> AnnData:
        return modality(data, self.mod)

    @cached_property
    def places(self) -> Genome:
        """The probes that can be part of a region."""
        genome = genome_of(self.adata)
        self.params["n_without_coordinates"] = unplaced = self.adata.n_vars - len(genome.columns)
        if unplaced:
            logger.warning("Leaving out %d probes without coordinates.", unplaced)
        return genome


@dataclass(kw_only=True)
class OnValues(Call):
    """A call that reads the matrix."""

    layer: str | None = None
    scale: Scale | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        n_threads(self.n_jobs)
        super().__post_init__()

    @cached_property
    def values(self) -> Values:
        """All samples, by id."""
        return Values(self.adata, self.layer, self.scale, np.argsort(self.adata.obs_names.to_numpy(str)))

    def map_chunks[T](self, columns: Ints, work: Callable[[Chunk], T], bounds: Ints | None = None, **options: Any) -> T:
        """Apply ``work`` to chunks of the probes at ``columns``, and join the results."""
        return map_chunks(self.values, columns, work, label=self.name, n_jobs=self.n_jobs, bounds=bounds, **options)


@dataclass(kw_only=True)
class Tool(Call):
    """A call that stores a result."""

    key_added: str = ""
    copy: bool = False

    def __post_init__(self) -> None:
        check_key(self.key_added)
        super().__post_init__()
        if _withheld.get() is None:
            check_free(self.adata, self.key_added, self.name)

    def compute(self) -> Result:
        """Do the work, without changing the object."""
        raise NotImplementedError

    def run(self) -> Data | None:
        """Compute the result and store it, in a copy if one was asked for."""
        return self.store(self.compute())

    def store(self, result: Result) -> Data | None:
        """Write a finished result with the call's parameters."""
        self.params |= result.params
        if _withheld.get() is not None:
            return _withheld.get().append(replace(result, params=self.params))
        if len(result.covariates) and Samples(self.data, self.adata).has_column(key := self.key_added):
            raise ValueError(
                f"obs has a column {key!r}, which covariates=[{key!r}] would mean. Choose another key_added."
            )
        data = self.data.copy() if self.copy else self.data
        replace(result, params=self.params).write(self._modality(data), self.key_added)
        return data if self.copy else None


@dataclass
class FollowUp(Tool):
    """A tool that may start from another's result."""

    extends_in_place: ClassVar[bool] = False
    """Whether its result is that of ``key`` with more columns."""
    key: str | None = None

    def _modality(self, data: Data) -> AnnData:
        return modality(data, self.mod, self.key)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key_added == self.key and not self.extends_in_place:
            raise ValueError(f"key_added={self.key!r} would overwrite the result that {self.name} starts from.")

    def store(self, result: Result) -> Data | None:
        """Note which run of ``key`` this is from."""
        if self.key in self.adata.uns and not self.extends_in_place:
            result.details["source_checksum"] = self.adata.uns[self.key].get("checksum", "")
        return super().store(result)
