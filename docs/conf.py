"""Sphinx settings."""

import re
from pathlib import Path

project = "dmrkit"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "sphinx_book_theme"
html_title = project
autodoc_typehints = "none"
napoleon_custom_sections = [("Returns", "notes_style")]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
nb_merge_streams = True

# The gallery writes a report there.
html_extra_path = ["_reports"]
Path(__file__).with_name("_reports").mkdir(exist_ok=True)

# These are fixed addresses, since intersphinx would fail a build without a network.
_MANUALS = {
    "AnnData": "https://anndata.readthedocs.io/en/stable/generated/anndata.AnnData.html",
    "MuData": "https://mudata.readthedocs.io/en/stable/",
    "DataFrame": "https://pandas.pydata.org/docs/reference/api/pandas.DataFrame.html",
    "Series": "https://pandas.pydata.org/docs/reference/api/pandas.Series.html",
    "PyRanges": "https://pyranges1.readthedocs.io/en/latest/",
    "``scanpy.pp.pca``": "https://scanpy.readthedocs.io/en/stable/api/preprocessing.html",
    "``scanpy.pp.combat``": "https://scanpy.readthedocs.io/en/stable/api/preprocessing.html",
    "``scanpy.pp.neighbors``": "https://scanpy.readthedocs.io/en/stable/api/preprocessing.html",
    "``scanpy.pl.pca``": "https://scanpy.readthedocs.io/en/stable/api/plotting.html",
}
_NAMES = re.compile(rf"(?<![\w.`])({'|'.join(map(re.escape, _MANUALS))})(?![\w`])")


def _link_types(_app, _what, _name, _object, _options, lines):
    """Link the other libraries' types and functions in a docstring, up to its examples."""
    for number, line in enumerate(lines):
        if line.lstrip().startswith(">>>"):
            break
        lines[number] = _NAMES.sub(lambda found: f"`{found[1].strip('`')} <{_MANUALS[found[1]]}>`__", line)


def setup(app):
    """Add those links."""
    app.connect("autodoc-process-docstring", _link_types)
