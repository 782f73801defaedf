"""Where a tool's result goes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from dmrkit._core.container import Data, modality
from dmrkit._core.params import Params, as_params
from dmrkit._core.results import Result, check_free, check_key
from dmrkit._core.source import Source

_withheld: ContextVar[list[Result] | None] = ContextVar("withheld", default=None)
_complete = ContextVar("complete", default=False)


@contextmanager
def withheld(*, complete: bool = False) -> Iterator[list[Result]]:
    """Collect the results of the tools that are called inside, in place of storing them.

    This is how one tool uses another, such as ``null_check``, without changing the user's object. Unless they are to
    be ``complete``, the results may have only their tests.
    """
    results: list[Result] = []
    token = _withheld.set(results)
    complete_token = _complete.set(complete)
    try:
        yield results
    finally:
        _withheld.reset(token)
        _complete.reset(complete_token)


class Output:
    """A checked place for a result. Make it first, so that a bad key costs no work.

    With ``extends``, the result is the one under ``source.key`` with more columns, and may take its place.
    """

    def __init__(self, source: Source, key_added: str, copy: bool, *, extends: bool = False) -> None:
        self.source = source
        self.key_added = key_added
        self.copy = copy
        self.extends = extends
        self._collected = _withheld.get()
        check_key(key_added)
        if self.is_withheld:
            return
        check_free(source.adata, key_added, source.tool)
        if key_added == source.key and not extends:
            raise ValueError(f"key_added={key_added!r} would overwrite the result that {source.tool} starts from.")

    @property
    def is_withheld(self) -> bool:
        """Whether the result goes to another tool, and not into the object."""
        return self._collected is not None

    @property
    def needs_only_tests(self) -> bool:
        """Whether it goes to a tool that has no use for the groups' means, or for the record of its inputs."""
        return self.is_withheld and not _complete.get()

    def store(self, result: Result, options: Mapping[str, object]) -> Data | None:
        """Write a finished result, and return the copy that holds it if one was asked for.

        ``options`` are the tool's arguments. What ``result.params`` says it decided from them takes their place.
        """
        source = self.source
        call: Params = {"tool": source.tool, "key_added": self.key_added}
        if not self.extends:
            # An extended result keeps the arguments of the call that made it.
            call |= {"mod": source.mod, "copy": self.copy}
        result = replace(result, params=call | as_params(options) | result.params)
        if self._collected is not None:
            self._collected.append(result)
            return None

        key = self.key_added
        if len(result.covariates) and source.samples.has_column(key):
            raise ValueError(
                f"obs has a column {key!r}, which covariates=[{key!r}] would mean. Choose another key_added."
            )
        if source.key in source.adata.uns and not self.extends:
            # This shows later whether the result that it was made from has been replaced.
            result.details["source_checksum"] = source.adata.uns[source.key].get("checksum", "")
        data = source.data.copy() if self.copy else source.data
        result.write(modality(data, source.mod, source.key), key)
        return data if self.copy else None
