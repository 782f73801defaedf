"""The manual lists every function, and editors can show each one."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import dmrkit as dk
from dmrkit._analysis import registry
from dmrkit._cli.options import METHODS

ROOT = Path(__file__).parents[1]
SPACES = ["datasets", "get", "io", "pl", "pp", "tl"]


def test_api_page_is_complete():
    public = {f"{space}.{name}" for space in SPACES for name in getattr(dk, space).__all__}
    assert set(re.findall(r"^   (\w+\.\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M)) == public


def public_functions(space):
    module = getattr(dk, space)
    return {name: getattr(module, name) for name in module.__all__}


@pytest.mark.parametrize("space", SPACES)
def test_every_argument_is_described_and_no_other(space):
    for name, function in public_functions(space).items():
        section = re.search(r"^Parameters\n-+\n(.*?)(?:^\w+\n---|\Z)", inspect.getdoc(function), re.M | re.S)
        entries = re.findall(r"^(\w+(?:, \w+)*)\n    ", section[1], re.M) if section else []
        described = [argument for entry in entries for argument in entry.split(", ")]
        assert sorted(described) == sorted(inspect.signature(function).parameters), name


@pytest.mark.parametrize("space", SPACES)
def test_an_editor_finds_the_signature_and_the_docstring_in_the_source(space):
    for name, function in public_functions(space).items():
        path = Path(inspect.getfile(inspect.unwrap(function)))
        assert path.is_relative_to(Path(getattr(dk, space).__file__).parent), name
        assert space == "datasets" or path.stem.lstrip("_") == name

        (written,) = [node for node in ast.parse(path.read_text("utf-8")).body if getattr(node, "name", "") == name]
        arguments = [argument.arg for argument in written.args.args + written.args.kwonlyargs]
        assert arguments == list(inspect.signature(function).parameters), name
        assert ast.get_docstring(written) == inspect.getdoc(function), name
        assert not re.search(r"\{\w+\}|\{\{", inspect.getdoc(function)), name


def test_the_gallery_has_every_plot():
    gallery = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    assert [name for name in dk.pl.__all__ if f"pl.{name}(" not in gallery] == []


def test_the_commands_help_names_the_registered_methods():
    assert list(registry.tools("method")) == METHODS


def test_the_contributor_page_names_every_folder():
    page = (ROOT / "docs" / "contributing.md").read_text()
    folders = [path.parent.name for path in (ROOT / "src" / "dmrkit").glob("*/**/__init__.py")]
    assert [name for name in folders if f"`{name}`" not in page] == []
