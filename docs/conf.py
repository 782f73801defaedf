"""Sphinx settings."""

project = "dmrkit"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "sphinx_book_theme"
html_title = project
autodoc_typehints = "none"
napoleon_custom_sections = [("Returns", "notes_style")]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
nb_merge_streams = True
