"""The methods that test a variable. Each module beside this one is a method, and defines the class of its name.

The command line, the report, ``null_check`` and the tests that all methods must pass learn of them here.
"""

from __future__ import annotations

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dmrkit._methods.shared.method import Method


def names() -> list[str]:
    """Return the methods' names. This imports none of them, so the command can give help at once."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in modules if not module.ispkg and module.name != "registry"]


def get(name: str) -> type[Method]:
    """Return the call of a method, such as ``RdaScan`` for ``"rda_scan"``."""
    method: type[Method] = getattr(import_module(f"dmrkit._methods.{name}"), name.title().replace("_", ""))
    return method
