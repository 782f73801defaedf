"""The simulated study and the command that analyses it."""

import numpy as np
import pandas as pd
import pyranges1 as pr
import pytest
from helpers import m_values
from matplotlib.image import imread

import dmrkit as dk
from dmrkit._cli import main


def test_simulated_effects_are_where_the_truth_says():
    study = dk.datasets.simulate(2000, 600, n_regions=4, effect=1.0)
    m, case = m_values(study), study.obs["group"] == "case"
    shift = (m[case].mean(axis=0) - m[~case].mean(axis=0)) / m[~case].std(axis=0)
    assert np.quantile(np.abs(shift - study.var["effect"]), 0.99) < 0.2
    inside = dk.get.ranges(study).overlap(pr.PyRanges(study.uns["truth"]))
    assert set(inside["probe_id"]) == set(study.var_names[study.var["effect"] != 0])


def test_demo(tmp_path, capsys):
    main(["demo", "--out", str(tmp_path)])
    assert "dmrff found 10 of the 10 small planted regions" in capsys.readouterr().out
    best, truth = (pr.PyRanges(pd.read_csv(tmp_path / f"{name}.tsv", sep="\t")) for name in ("gbdmr", "truth"))
    assert len(best.head(5).overlap(truth)) == 5
    for name in ("manhattan", "biplot"):
        assert imread(tmp_path / f"{name}.png").std() > 0.01


def test_demo_names_a_folder_that_it_cannot_make(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="1"):
        main(["demo", "--out", str(tmp_path / "file")])
    assert "File exists" in capsys.readouterr().err
