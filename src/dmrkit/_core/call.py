"""A call of a tool as a typed record: its fields are the arguments, and :func:`public` makes them a function's."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from anndata import AnnData

from dmrkit._core.arguments import documented
from dmrkit._core.chunks import map_chunks, n_threads
from dmrkit._core.container import Data, Samples, genome_of, modality
from dmrkit._core.results import Result, check_free, check_key
from dmrkit._core.values import Chunk, Scale, Values
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_count, check_unique
from dmrkit._utils.log import logger

type Seed = int | np.random.Generator | None


def as_seed(rng: Seed) -> int:
    """Return an integer that can be stored and gives the same result again."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    check_count("rng", rng, 0)
    return int(rng)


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
        check_free(self.adata, self.key_added, self.name)

    def compute(self) -> Result:
        """Do the work, without changing the object."""
        raise NotImplementedError

    def run(self) -> Data | None:
        """Compute the result and store it, in a copy if one was asked for."""
        return self.store(self.compute())

    def store(self, result: Result) -> Data | None:
        """Write a finished result with the call's parameters."""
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


class _Runs[T](Protocol):
    def run(self) -> T: ...


def public[**P, T](call: Callable[P, _Runs[T]], module: str) -> Callable[P, T]:
    """Return the function of ``module`` that has a call's fields as its signature, and its docstring."""

    def tool(*args: P.args, **kwargs: P.kwargs) -> T:
        return call(*args, **kwargs).run()

    def place(argument: inspect.Parameter) -> tuple[int, float]:
        order = list(documented.known)
        own = order.index("correction") + 0.5
        return argument.kind, order.index(argument.name) if argument.name in order else own

    record: Any = call
    arguments = sorted(inspect.signature(call).parameters.values(), key=place)
    returns = inspect.signature(record.run).return_annotation
    vars(tool)["__signature__"] = inspect.Signature(arguments, return_annotation=returns)
    # A wrong argument is then reported under the function's name.
    tool.__name__ = tool.__qualname__ = record.__init__.__qualname__ = record.name
    tool.__module__, tool.__doc__ = module, call.__doc__
    return documented(tool)
