"""What dmrkit assumes of libraries' private or undocumented parts. A failure here says which one has changed.

Each test names the code that leans on the part. The check that dmrkit adds to zarr is tested in test_losses.py.
"""

import argparse
import ast
import logging
import pickle
import re
import runpy
import struct
from pathlib import Path

import anndata as ad
import dask.array as da
import numba
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import dmrkit as dk
from dmrkit._kernels import jit
from dmrkit._utils import elements
from dmrkit.io._table import r_objects

PACKAGE = Path(dk.__file__).parent
compiled_only = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="is about the compiler")


def kernels_in(folder, source):
    """Return what a module defines. It is a file of its own, since numba keeps its cache beside that."""
    (folder / "example.py").write_text(f"import numpy as np\nfrom dmrkit._kernels.jit import *\n{source}")
    return runpy.run_path(folder / "example.py", run_name=__name__)


@compiled_only
def test_numba_uses_our_cache_and_its_stamp(tmp_path, monkeypatch):
    """``jit._Cache`` extends ``FunctionCache``, sets its ``_source_stamp``, and is put in a dispatcher's ``_cache``."""
    one = kernels_in(tmp_path, "def one(): return 1")["one"]
    announced = []
    monkeypatch.setattr(jit, "_announce", lambda: announced.append(True))

    def is_loaded(stamp):
        monkeypatch.setattr(jit, "_digest", lambda _: stamp)
        compiled = jit.kernel(one)
        assert compiled() == 1
        return bool(compiled.stats.cache_hits)

    assert [is_loaded(stamp) for stamp in ("first", "first", "edited")] == [False, True, False]
    assert len(announced) == 2


@compiled_only
def test_a_cache_that_names_a_type_which_is_gone_is_replaced(tmp_path):
    one = kernels_in(tmp_path, "def one(): return 1")["one"]
    first = jit.kernel(one)
    first()
    # As a pickle has it: the version, then a class to look up.
    Path(first._cache._cache_file._index_path).write_bytes(pickle.dumps(numba.__version__) + b"cdmrkit\nGone\n.")
    assert jit.kernel(one)() == 1
    again = jit.kernel(one)
    assert again() == 1
    assert again.stats.cache_hits


@compiled_only
def test_numba_honours_the_options_for_helpers(tmp_path):
    """``jit.inlined`` passes ``_nrt=False``, ``forceinline`` and ``no_cpython_wrapper``."""
    helper = kernels_in(tmp_path, "@inlined\ndef same(x): return x[0]")["same"]
    helper.compile("float64(float64[::1])")
    (result,) = helper.overloads.values()
    assert not result.target_context.enable_nrt
    code = helper.inspect_llvm(helper.signatures[0])
    assert "alwaysinline" in code
    assert "cpython" not in code


def test_the_stamp_of_a_kernel_covers_all_that_it_imports():
    """Imported functions and constants are compiled into a kernel, and numba does not notice when they change."""
    for path in (PACKAGE / "_kernels").rglob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            if not node.module.startswith("dmrkit") or node.module == "dmrkit._utils.log":
                continue
            place = PACKAGE.parent.joinpath(*node.module.split("."))
            modules = [place / alias.name for alias in node.names] if place.is_dir() else [place]
            assert {module.with_suffix(".py") for module in modules} <= jit._sources(path), path.name


def in_a_list_of_r(folder, *words):
    """Read ``list(x, 7L)`` from an rds file, where ``words`` are x as R serialises it ("R Internals", section 1.8)."""
    versions, list_of_two, seven = (2, 0x40300, 0x20300), (19, 2), (13, 1, 7)
    content = (*versions, *list_of_two, *words, *seven)
    (folder / "list.rds").write_bytes(b"X\n" + struct.pack(f">{len(content)}i", *content))
    x, following = r_objects.load(folder / "list.rds")[""]
    assert following.tolist() == [7]
    return x


def test_rdata_parses_nested_objects_with_our_method(tmp_path):
    """``r_parser._Parser`` overrides ``ParserXDR.parse_R_object``, and reads from its ``file``."""
    raw_vector = (24, 4, 0x01020304)
    assert in_a_list_of_r(tmp_path, *raw_vector).tolist() == [1, 2, 3, 4]


def test_rdata_converts_nested_objects_with_our_method(tmp_path):
    """``r_objects._convert`` overrides ``SimpleConverter._convert_next``."""
    closure, has_environment, global_environment, null = 3, 1 << 10, 253, 254
    function = (closure | has_environment, global_environment, null, null)
    assert in_a_list_of_r(tmp_path, *function) == r_objects.Unreadable("a function")


def test_formulaic_gives_a_formulas_syntax_tree():
    """``_design.formulas`` bounds the number of terms from the tree, before formulaic expands them."""
    from formulaic.parser import DefaultFormulaParser  # noqa: PLC0415
    from formulaic.parser.types import ASTNode  # noqa: PLC0415

    def nodes(node):
        return [node, *(inner for part in node.args for inner in nodes(part))] if isinstance(node, ASTNode) else []

    found = {node.operator.symbol: node for node in nodes(DefaultFormulaParser().get_ast("~ (a * b + c:d) ** 3"))}
    assert {"*", ":", "+", "**"} <= set(found)
    assert str(found["**"].args[1]) == "3"


def test_formulaic_makes_python_of_quoted_names():
    """``_design.formulas`` checks the same Python expression that formulaic will evaluate."""
    from formulaic.utils.code import sanitize_variable_names  # noqa: PLC0415

    aliases = {}
    call = ast.parse(sanitize_variable_names("log(`dose mg`)", {}, aliases), mode="eval").body
    assert aliases[call.args[0].id] == "dose mg"


@pytest.mark.parametrize(("method", "shape"), [("_inplace_subset_obs", (2, 3)), ("_inplace_subset_var", (3, 2))])
def test_anndata_subsets_in_place_and_lazily(method, shape):
    """The filters of ``pp`` use these methods, as scanpy's do. anndata has no public way."""
    adata = ad.AnnData(da.ones((3, 3)), layers={"other": np.ones((3, 3))}, uns={"kept": 1})
    getattr(adata, method)(np.array([True, False, True]))
    assert (adata.shape, adata.layers["other"].shape) == (shape, shape)
    assert isinstance(adata.X, da.Array)
    assert not adata.is_view
    assert adata.uns == {"kept": 1}


def test_anndata_numbers_repeated_names():
    """``read_sumstats`` uses this function, which is not in anndata's manual."""
    assert ad.utils.make_index_unique(pd.Index(["a", "a", "b"], dtype=object)).tolist() == ["a", "a-1", "b"]


def test_anndata_lays_out_text_as_we_do(monkeypatch):
    """``_utils.elements`` writes long columns of text itself, and knows those of anndata by their attributes."""
    monkeypatch.setattr(elements, "_PIECE", 2)
    text = pd.array(["a", None, "c"], dtype="str")
    root = zarr.open_group(zarr.storage.MemoryStore())
    ad.io.write_elem(root, "theirs", text)
    elements.write_element(root, "ours", text)
    for part in ("", "/values", "/mask"):
        assert dict(root[f"ours{part}"].attrs) == dict(root[f"theirs{part}"].attrs)
    pd.testing.assert_extension_array_equal(ad.io.read_elem(root["ours"]), text)


def test_dask_arrays_can_be_told_apart():
    """A lazy matrix is known by ``dask``, without an import, and ``ReadAhead`` knows a dense one by ``_meta``."""
    lazy = da.ones((2, 2))
    assert hasattr(lazy, "dask")
    assert isinstance(lazy._meta, np.ndarray)
    assert not isinstance(lazy.map_blocks(sparse.csr_matrix)._meta, np.ndarray)


def test_argparse_lists_a_parsers_arguments():
    """``_cli.repeat`` saves the settings of a run from ``_actions``."""
    parser = argparse.ArgumentParser(add_help=False)
    added = [parser.add_argument("study"), parser.add_argument_group("group").add_argument("--option")]
    assert parser._actions == added


def test_logging_keeps_the_disabled_level_in_its_manager():
    """``_utils.log`` reads it there, to honour ``logging.disable`` where it prints by itself."""
    logging.disable(logging.WARNING)
    try:
        assert logging.getLogger("dmrkit").manager.disable == logging.WARNING
    finally:
        logging.disable(logging.NOTSET)


def test_openpyxl_names_the_characters_that_it_refuses():
    """``write_regions`` replaces them."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE  # noqa: PLC0415

    assert ILLEGAL_CHARACTERS_RE.sub("?", "a\x01\tb") == "a?\tb"


def test_no_other_private_name_of_a_library_is_used():
    """A name with an underscore that dmrkit does not define itself needs a test in this file."""
    source = "\n".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    source = re.sub(r"\bdmrkit(\.\w+)+", "", source)
    used = set(re.findall(r"\.(?<=[\w)\]]\.)(_[a-z]\w*)", source))
    own = set(re.findall(r"(?:def |self\.|\n    )(_[a-z]\w*)(?:\(|\[|:| =|,)", source))
    of_named_tuples = {"_make", "_replace", "_asdict", "_fields"}
    tested = {
        "_xdr",
        "_cache",
        "_cache_file",
        "_source_stamp",
        "_inplace_subset_obs",
        "_inplace_subset_var",
        "_actions",
    }
    assert used - own - of_named_tuples <= tested
