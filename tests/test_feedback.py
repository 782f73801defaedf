"""What tools print, and the settings."""

import logging
import os
import re
from html import unescape

import pytest

import dmrkit as dk
from dmrkit._core.chunks import n_threads
from dmrkit._utils.log import progress


@pytest.fixture(autouse=True)
def _defaults():
    yield
    logging.getLogger("dmrkit").setLevel(logging.NOTSET)
    dk.settings.n_jobs = None


def test_the_line_and_the_report_give_both_error_rates(study, caplog, tmp_path):
    caplog.set_level(logging.INFO, "dmrkit")
    dk.tl.dmrff(study, "group")
    regions = study.uns["dmrff"]["regions"]
    n_familywise, n_fdr = (regions[["fwer", "fdr"]] < 0.05).sum()
    found = f"{n_familywise} of {len(regions)} regions at 5% family-wise error (padj), {n_fdr} at 5% FDR."
    assert found in caplog.text

    study.uns["dmrff"]["params"] |= {"sd_ratio": 1.5, "reduction": 1.25, "suspect_samples": study.obs_names[:1]}
    dk.pl.report(study, tmp_path / "report.html", n_top=0)
    text = unescape(re.sub(r"(<[^>]*>\s*)+", "|", (tmp_path / "report.html").read_text()))
    assert f"|{n_familywise}|{n_fdr}|family-wise error|calibrated|" in text
    assert re.search(rf"mislabelled[^|]*'{study.obs_names[0]}'.*ratio of 1.50\. .* divided by 1.25 ", text, re.S)


def test_a_tool_says_one_line_unless_told_otherwise(study, capsys, monkeypatch):
    dk.tl.ewas(study, "group")
    monkeypatch.setattr(logging.root, "handlers", [])
    dk.tl.ewas(study, "group")
    n_hits, n_familywise = (study.varm["ewas"][["fdr", "fwer"]] < 0.05).sum()
    found = f"{n_hits} of 400 probes at 5% FDR (padj), {n_familywise} at 5% family-wise error"
    assert capsys.readouterr().err == f"ewas: group: case vs control (80 samples): {found}.\n"
    dk.settings.verbosity = 1
    dk.tl.ewas(study, "group")
    assert (capsys.readouterr().err, dk.settings.verbosity) == ("", "warning")


def test_nothing_is_printed_twice_where_logging_is_set_up(study, capsys, caplog):
    dk.tl.ewas(study, "group")
    caplog.set_level(logging.INFO)
    dk.tl.ewas(study, "group")
    assert (capsys.readouterr().err, len(caplog.records)) == ("", 1)


def test_a_progress_bar_needs_a_terminal(monkeypatch):
    assert progress([1], "work", 1).disable
    ours, theirs = os.openpty()
    with open(ours), open(theirs, "w") as terminal:  # noqa: PTH123
        monkeypatch.setattr("sys.stderr", terminal)
        with progress([1], "work", 1) as bar:
            assert not bar.disable


def test_threads():
    dk.settings.n_jobs = 3
    assert (n_threads(None), n_threads(1)) == (3, 1)
    with pytest.raises(ValueError, match="n_jobs"):
        dk.settings.n_jobs = 0
    with pytest.raises(AttributeError, match="verbose"):
        dk.settings.verbose = True
