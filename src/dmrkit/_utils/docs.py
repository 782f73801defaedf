"""Docstrings put together from shared fragments."""

from collections.abc import Callable
from inspect import cleandoc


class Fragments:
    """A decorator that fills the ``{fragments}`` of a docstring."""

    def __init__(self, **fragments: str) -> None:
        self._fragments = {name: cleandoc(text) for name, text in fragments.items()}

    def __call__[F: Callable[..., object]](self, function: F) -> F:
        function.__doc__ = cleandoc(function.__doc__ or "").format_map(self._fragments)
        return function
