"""The tutorial on single cells, which the manual does not run. It needs MethSCAn's cells in ``DMRKIT_DATA``."""

import os
import re
from pathlib import Path

import pytest

CELLS = Path(os.environ.get("DMRKIT_DATA", "."), "scbs_tutorial_data").absolute()
PAGE = Path(__file__).parents[2] / "tutorials" / "single_cells.md"


@pytest.mark.skipif(not CELLS.is_dir(), reason="MethSCAn's cells are not in DMRKIT_DATA")
@pytest.mark.filterwarnings("ignore")
def test_the_page_says_what_its_code_gives(tmp_path, monkeypatch):
    (tmp_path / CELLS.name).symlink_to(CELLS)
    monkeypatch.chdir(tmp_path)
    page, names = PAGE.read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["tiles"].obs["cluster"].tolist() == [name for name in "012" for _ in range(9)]
    assert "{}, {} and {} markers".format(*names["markers"].groupby("group").size()) in page
    assert all(str(start) in page for start in names["best"]["Start"])
