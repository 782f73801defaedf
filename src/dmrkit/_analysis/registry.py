"""What the command, the report and ``null_check`` need to know of the tools. Each tool registers itself."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Literal

from dmrkit._analysis.arguments import stored_weights
from dmrkit._core.container import Data, modality
from dmrkit._core.output import withheld
from dmrkit._core.results import Result
from dmrkit._design.design import level_of

type Kind = Literal["method", "model", "other"]
"""A *method* tests methylation against a variable, with the shared arguments, and the command offers it. A *model*
relates the two in a way of its own, as ``cox`` does. Both can be repeated from their stored parameters."""

_SHARED = {
    *("data", "mod", "layer", "scale", "n_jobs", "key_added", "copy"),
    *("variable", "covariates", "group", "reference", "contrast", "subject", "comparison"),
    *("inference", "correction", "n_perms", "rng"),
}


@dataclass(frozen=True)
class Tool:
    """A public function, and what is known of it."""

    function: Callable[..., Any]
    kind: Kind
    citation: str
    """How the report names it."""
    settings: Sequence[str]
    """The stored parameters that the report states."""
    takes_summaries: bool
    """Whether it also runs on summary statistics, which have no samples."""

    @cached_property
    def arguments(self) -> list[str]:
        """The names of all its arguments."""
        return list(inspect.signature(self.function).parameters)

    @property
    def own_arguments(self) -> list[str]:
        """Those that not all tests of a variable have."""
        return [name for name in self.arguments if name not in _SHARED]

    @property
    def default_key(self) -> str:
        """Where it stores its result, unless told otherwise."""
        return str(inspect.signature(self.function).parameters["key_added"].default)


_tools: dict[str, Tool] = {}


def tool[F: Callable[..., object]](
    kind: Kind, citation: str, *, settings: Sequence[str] | None = None, takes_summaries: bool = False
) -> Callable[[F], F]:
    """Register a function, which stays as it is. Its ``settings`` are by default the arguments that are its own."""

    def register(function: F) -> F:
        own = [name for name in inspect.signature(function).parameters if name not in _SHARED]
        stated = own if settings is None else settings
        _tools[function.__name__] = Tool(function, kind, citation, stated, takes_summaries)
        return function

    return register


def tools(*kinds: Kind) -> dict[str, Tool]:
    """Return the tools of some kinds, or all, by name."""
    # A tool registers when it is imported, and dmrkit imports a namespace only when it is first used.
    import_module("dmrkit.pp")
    import_module("dmrkit.tl")
    return {name: each for name, each in sorted(_tools.items()) if not kinds or each.kind in kinds}


def repeat_call(stored: Result, data: Data, mod: str | None = None, **changes: object) -> list[Result]:
    """Run the tool that made a result again on ``data``, with some arguments changed. Nothing is stored.

    Most tools have one result. ``cell_type_effects`` has one for each cell type.
    """
    known = tools()[stored.tool]
    arguments = {name: value for name, value in stored.params.items() if name in known.arguments}
    if "contrast" in arguments:
        # Under that name, params has the contrast in words.
        arguments["contrast"] = stored_weights(stored.params)
    arguments["mod"] = mod
    arguments["copy"] = False
    arguments["comparison"] = level_of(stored.params["comparison"])
    arguments |= changes

    # Of regions that were given, params has only the names. A column of var can be looked up again.
    if "region" in arguments:
        adata = modality(data, mod)
        if str(arguments["region"]) not in adata.var:
            arguments["region"] = stored.regions

    with withheld() as results:
        known.function(data, **arguments)
    return results


def repeat(stored: Result, data: Data, mod: str | None = None, **changes: object) -> Result:
    """Return that result of :func:`repeat_call` which corresponds to the stored one."""
    cell_type = stored.params.get("cell_type")
    for result in repeat_call(stored, data, mod, **changes):
        if result.params.get("cell_type") == cell_type:
            return result
    raise ValueError(f"Too few samples have {cell_type} to test within it.")
