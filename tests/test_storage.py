"""Results in MuData, and on disk."""

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, assert_same, result
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import dmrkit as dk


def reopened(study, path):
    if path.suffix == ".h5mu":
        md.MuData({"meth": study.copy()}).write(path)
        return md.read_h5mu(path)
    getattr(study.copy(), f"write_{path.suffix[1:]}")(path)
    return getattr(ad, f"read_{path.suffix[1:]}")(path)


def assert_equal(before, after):
    if isinstance(before, dict):
        assert before.keys() == after.keys()
        for name in before:
            assert_equal(before[name], after[name])
    elif isinstance(before, pd.DataFrame):
        loose = {
            "check_dtype": False,
            "check_categorical": False,
            "check_index_type": False,
            "check_column_type": False,
        }
        pd.testing.assert_frame_equal(before, after, check_exact=True, **loose)
    else:
        assert_array_equal(np.asarray(before), np.asarray(after))


def pixels(plot, data, key):
    figure = Figure((6, 4), dpi=50)
    plot(data, key, ax=figure.subplots())
    return np.frombuffer(FigureCanvasAgg(figure).print_to_buffer()[0], np.uint8)


PLOTS = [(dk.pl.manhattan, "gbdmr"), (dk.pl.manhattan, "dmrff"), (dk.pl.rda_biplot, "rda"), (dk.pl.null_check, "gbdmr")]


def shuffles(data, key):
    dk.tl.null_check(data, key, n_shuffles=1)
    return getattr(data, "mod", {"meth": data})["meth"].uns["null_check"]["shuffles"]


@pytest.fixture(scope="module")
def analysed():
    """Return a study with results, the pixels of their plots, and what a repetition of each gives."""
    study = dk.datasets.simulate(80, 400, n_regions=3, effect=2.0)
    study.obs["dose (mg)"] = np.resize(["a/b", "c", "d $"], study.n_obs)
    study.obs.loc[study.obs_names[0], "age"] = np.nan
    dk.tl.segment_blocks(study, max_gap=None)
    for key, tool in TOOLS.items():
        variable = "group" if key == "dmrff" else ["dose (mg)", "age"]
        tool(study, variable, covariates=["sex"], n_perms=49, rng=np.random.default_rng(0))
    dk.tl.dmrff(study, "age", p_cutoff=1e-100, key_added="nothing")
    dk.tl.null_check(study, "gbdmr", n_shuffles=2)
    return study, [pixels(plot, study, key) for plot, key in PLOTS], {key: shuffles(study.copy(), key) for key in TOOLS}


@pytest.mark.parametrize("suffix", ["h5ad", "zarr", "h5mu"])
def test_results_survive_and_can_be_repeated(analysed, suffix, tmp_path, caplog):
    study, drawn, repeated = analysed
    data = reopened(study, tmp_path / f"study.{suffix}")
    adata = data["meth"] if suffix == "h5mu" else data
    assert_equal(dict(study.uns), dict(adata.uns))
    assert_equal(dict(study.varm), dict(adata.varm))
    assert_equal(pd.DataFrame(dk.get.regions(study, "gbdmr")), pd.DataFrame(dk.get.regions(data, "gbdmr")))
    assert dk.get.regions(data, "nothing").empty
    for (plot, key), expected in zip(PLOTS, drawn, strict=True):
        assert np.array_equal(pixels(plot, data, key), expected)
    for key, expected in repeated.items():
        assert_equal(expected, shuffles(data, key))
    assert "Segmenting again" not in caplog.text


@pytest.mark.parametrize("key", TOOLS)
def test_mudata_finds_the_modality_and_its_samples(study, key):
    expected, obs = result(study, key, "group", covariates=["age"]), study.obs.copy()
    study.obs = obs[["age"]]
    other = ad.AnnData(np.ones((81, 2)), obs=pd.DataFrame(index=["extra", *study.obs_names[::-1]]))
    mdata = md.MuData({"rna": other, "meth": study})
    mdata.obs["group"] = obs["group"]
    TOOLS[key](mdata, "group", covariates=["age"])
    assert_same(mdata["meth"].uns[key].get("regions", mdata["meth"].varm[key]), expected)
    assert key not in mdata["rna"].uns


def test_mudata_with_two_candidates_asks_for_mod(study):
    other = study.copy()
    other.var_names = "other_" + other.var_names
    mdata = md.MuData({"a": study, "b": other})
    with pytest.raises(ValueError, match=r"mod=, one of 'a', 'b'"):
        dk.tl.ewas(mdata, "group")
    done = dk.tl.ewas(mdata, "group", mod="b", copy=True)
    assert ["ewas" in data[name].varm for data in (mdata, done) for name in "ab"] == [False, False, False, True]


def test_newer_format_is_refused(study):
    study.uns["dmrkit"]["format"] = 2
    with pytest.raises(ValueError, match="Upgrade dmrkit"):
        dk.tl.ewas(study, "group")
