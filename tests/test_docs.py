"""The manual runs, and lists every function."""

import re
from pathlib import Path

import dmrkit as dk

ROOT = Path(__file__).parents[1]


def test_tutorial_finds_what_was_planted():
    names = {}
    for cell in re.findall(r"```\{code-cell\}\n(.*?)```", (ROOT / "tutorials" / "first_analysis.md").read_text(), re.S):
        exec(cell, names)
    assert len(names["hits"]) >= 10
    assert names["adata"].uns["rda"]["regions"]["pvalue"].item() < 0.001


def test_api_page_is_complete():
    public = {f"{space}.{name}" for space in dk.__all__[1:] for name in getattr(dk, space).__all__}
    assert set(re.findall(r"^   (\w+\.\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M)) == public
