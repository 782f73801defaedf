"""Studies that were split give the whole again when they are joined."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, drawn_counts, result
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from test_idats import read

import dmrkit as dk


def as_epic_v2(study, n_repeated=20):
    """Give the ids suffixes, and measure the first CpGs twice, a little above and below their values."""
    first, second = study.copy(), study[:, :n_repeated].copy()
    step = 0.5 * np.minimum(second.X, 1 - second.X)
    first.X[:, :n_repeated] += step
    second.X = second.X - step
    first.var_names, second.var_names = first.var_names + "_TC21", second.var_names + "_TC22"
    return ad.concat([first, second], axis=1, merge="same", uns_merge="same")


@pytest.mark.parametrize("stored", ["h5ad", "zarr"])
def test_two_arrays_give_the_whole_on_their_common_probes(study, tmp_path, stored):
    parts = {"450k": study[:30, :-40].copy(), "v2": as_epic_v2(study[30:, 10:].copy())[:, ::-1].copy()}
    for name, part in parts.items():
        (ad.AnnData.write_h5ad if stored == "h5ad" else dk.io.write_zarr)(part, tmp_path / name)
    joined = dk.io.concat(
        {name: (ad.read_h5ad if stored == "h5ad" else dk.io.read_zarr)(tmp_path / name) for name in parts}
    )
    whole = study[:, 10:-40].copy()
    assert hasattr(joined.X, "dask") == (stored == "zarr")
    assert_allclose(np.asarray(joined.X), whole.X)
    assert list(joined.obs["source"]) == ["450k"] * 30 + ["v2"] * 50
    assert len(joined.uns["dropped_probes"]) == 50
    assert joined.uns["dmrkit"]["genome"] == "simulated"
    columns = ["Start", "End", "delta_beta", "padj"]
    assert_same(result(joined, "scan", "group")[columns], result(whole, "scan", "group")[columns])
    dk.io.write_zarr(joined, tmp_path / "joined")


def test_batches_of_one_array_keep_their_replicates(study):
    whole = as_epic_v2(study)
    joined = dk.io.concat({"a": whole[:30], "b": whole[30:, :-1]})
    assert sorted(joined.var_names) == sorted(whole.var_names[:-1])
    assert_array_equal(joined.X, whole[:, joined.var_names].X)


def test_each_sample_keeps_its_threshold_and_a_failed_replicate_does_not_count(study):
    strict, lenient, bare = study[:10].copy(), as_epic_v2(study[10:20].copy()), study[20:30].copy()
    for part, limit in ((strict, 0.01), (lenient, 0.05)):
        part.layers["detection_p"] = np.zeros(part.shape)
        part.layers["detection_p"][0, [0, 30]] = 0.03
        part.layers["detection_p"][1, [1, 30]] = 0.5
        dk.pp.filter_probes(part, max_detection_p=limit, max_missing=1)
    betas = dk.get.betas(dk.io.concat({"strict": strict, "lenient": lenient, "bare": bare})).to_numpy()
    assert np.argwhere(np.isnan(betas)).tolist() == [[0, 0], [1, 1], [30, 0], [30, 1], [30, 11]]
    assert betas[1, 11] == lenient[1, study.var_names[1] + "_TC22"].X.item()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_counts_at_different_sites(is_sparse):
    whole = drawn_counts(np.full((8, 60), 0.5), 8, np.random.default_rng(0), group=list("ab") * 4)
    whole.layers["methylated"] = np.rint(np.nan_to_num(whole.X) * whole.layers["coverage"]).astype(np.uint16)
    whole.var_names = "chr1:" + whole.var["End"].astype("str")
    first, second = whole[:4, :45].copy(), whole[4:, 10:].copy()
    second.var_names = second.var_names.str.removeprefix("chr")
    second.var["Chromosome"] = "1"
    for part in (first, second) if is_sparse else ():
        part.X = sparse.csc_matrix(np.nan_to_num(part.X))
        part.layers.update({name: sparse.csc_matrix(part.layers[name]) for name in ("coverage", "methylated")})
    joined = dk.io.concat({"first": first, "second": second})
    assert list(joined.var_names) == list(whole.var_names)
    assert sparse.issparse(joined.X) == is_sparse
    for name in ("coverage", "methylated"):
        expected = whole.layers[name].copy()
        expected[:4, 45:] = expected[4:, :10] = 0
        assert_array_equal(sparse.csc_matrix(joined.layers[name]).toarray(), expected)
        assert joined.layers[name].dtype == expected.dtype
    assert_array_equal(joined.var["Start"], whole.var["Start"])
    dk.tl.ewas(joined, "group")


def test_idat_batches_are_as_if_read_together(tmp_path):
    dk.datasets.simulate_idats(folder := tmp_path / "idats", 6, 400, mishaps=False)
    whole = read(folder, folder / "SampleSheet.csv")
    joined = dk.io.concat({"a": whole[:2], "b": whole[2:]})
    for each in (whole, joined):
        dk.pp.correct_type2(each)
        dk.pp.normalize(each)
    assert_allclose(joined.X, whole.X, atol=1e-6)
    assert_allclose(joined.obsm["control_pcs"], whole.obsm["control_pcs"])
    assert joined.layers["n_beads"].dtype == np.uint8
    assert list(joined.uns["dmrkit"]["preprocessing"]) == list(whole.uns["dmrkit"]["preprocessing"])


def test_a_step_is_not_claimed_for_samples_that_did_not_have_it(tmp_path, caplog):
    dk.datasets.simulate_idats(tmp_path / "run", 12, 1000, mishaps=False)
    whole = read(tmp_path / "run", genome="simulated")
    first, second = whole[:6].copy(), whole[6:].copy()
    del second.obsm["technical"], second.obsm["control_pcs"]
    joined = dk.io.concat({"idats": first, "matrix": second})
    for step in (dk.pp.normalize, dk.pp.control_pcs):
        with pytest.raises(ValueError, match="6 of the samples"):
            step(joined)

    # An earlier release noted the steps in uns alone.
    del first.obsm["dmrkit"]
    dk.pp.normalize(first, method="quantile")
    joined = dk.io.concat({"idats": first, "matrix": second})
    assert "Only some of the studies have been through 'normalize'" in caplog.text
    dk.pl.report(joined, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "noob" in text
    assert text.count("That holds for") == text.count("quantile-normalised. That holds for 6 of the samples.") == 1


def test_studies_that_code_their_columns_differently(study, tmp_path, caplog):
    first, second = study[:20, :100].copy(), study[20:40].copy()
    second.var["Chromosome"] = second.var["Chromosome"].astype("str").str.removeprefix("chr")
    first.obs = first.obs.assign(case=[True, False] * 10, sex=["M", "F"] * 10, pair=np.arange(20) // 2)
    second.obs = second.obs.assign(case=[1, 0] * 10, sex=["male", "female"] * 10, pair=np.arange(20) // 2)
    for part, doses in ((first, ["low", "high"]), (second, ["low", "mid", "high"])):
        part.obs["dose"] = pd.Categorical(np.resize(doses, 20), doses, ordered=True)
    joined = dk.io.concat({"first": first, "second": second}, join="outer")
    joined.write_h5ad(tmp_path / "joined.h5ad")
    assert joined.obs["case"].tolist() == [1, 0] * 20
    assert list(joined.obs["dose"].cat.categories) == ["low", "mid", "high"]
    assert set(joined.var["Chromosome"]) == set(study.var["Chromosome"])
    assert "share no value of 'sex'" in caplog.text
    dk.tl.ewas(joined, "case", subject="pair")
    assert "of 'pair' occur in several of the joined studies" in caplog.text


def test_a_probe_keeps_the_chemistry_of_each_array(study):
    first, second = study[:40].copy(), study[40:].copy()
    first.var["design"], second.var["design"] = np.tile(["I", "II"], 200), np.tile(["I", "II", "II", "II"], 100)
    joined = dk.pp.correct_type2(dk.io.concat({"a": first, "b": second}), copy=True)
    assert_allclose(joined.X[40:], dk.pp.correct_type2(second, copy=True).X)


def test_sample_tables_are_joined_and_can_be_saved(study, tmp_path):
    first, second = study[:2].copy(), study[2:4].copy()
    first.obs = first.obs[[]].assign(dose=pd.Categorical(["z", "b"], ["z", "b"]), ok=[True, False], id=[1, 2])
    second.obs = second.obs[[]].assign(dose=["a", "z"], id=["x", None])
    dk.io.concat({"a": first, "b": second}, label="batch").write_h5ad(tmp_path / "joined.h5ad")
    obs = ad.read_h5ad(tmp_path / "joined.h5ad").obs
    assert list(obs["dose"].cat.categories) == ["z", "b", "a"]
    assert obs[["ok", "id"]].astype(object).fillna("-").T.to_numpy().tolist() == [
        [True, False, "-", "-"],
        ["1", "2", "x", "-"],
    ]


def test_scores_are_kept_and_tests_are_not(study):
    parts = {"a": study[:40].copy(), "b": study[40:].copy()}
    for part in parts.values():
        dk.pp.score(part, {study.var_names[0]: 2.0}, age="age")
        dk.tl.ewas(part, "group", inference="published")
    joined = dk.io.concat(parts)
    assert_allclose(joined.obs["score"], 2 * study.X[:, 0])
    assert not {"ewas", "score_acceleration"} & {*joined.uns, *joined.varm, *joined.obs}
    dk.pp.score(joined, {study.var_names[0]: 2.0}, age="age")


@pytest.mark.parametrize("other", ["weights", "cpgs", "unscored"])
def test_scores_and_fractions_that_were_made_differently_are_not_joined(study, other, caplog):
    first, second = study[:40].copy(), study[40:, int(other == "cpgs") :].copy()
    weights, reference = pd.Series(1.0, study.var_names[:10]), study[:3].to_df().T.set_axis(list("ABC"), axis=1)
    dk.pp.score(first, weights)
    if other != "unscored":
        dk.pp.score(second, weights * (1 + (other == "weights")))
    dk.pp.cell_fractions(first, reference)
    dk.pp.cell_fractions(second, reference.rename(columns={"C": "D"}) if other == "weights" else reference)
    joined = dk.io.concat({"a": first, "b": second})
    assert "score" not in {*joined.obs, *joined.uns}
    assert ("cell_fractions" in joined.obsm) == (other != "weights")
    assert "'score' are not kept" in caplog.text
    dk.pp.score(joined, weights)


def test_a_batch_is_added_to_a_join(study):
    joined = dk.io.concat({"old": dk.io.concat({"a": study[:2], "b": study[2:3]}), "c": study[3:5]})
    assert list(joined.obs["source"]) == list("aabcc")


def on_hg19(part):
    part.uns["dmrkit"]["genome"] = part.var["genome"] = "hg19"


def from_one(part):
    part.var[["Start", "End"]] += 1


def with_a_copy(part):
    part.X[3] = dk.datasets.simulate(80, 400, n_regions=3, effect=2.0).X[7].round(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (on_hg19, "genome build: simulated in 'a', hg19 in 'b'"),
        (from_one, "counts from 0"),
        (with_a_copy, "'sample0007' of 'a' and 'sample0043' of 'b' have the same values"),
        (lambda part: part.uns["dmrkit"].update(scale="m"), "scale: beta in 'a', m in 'b'"),
        (lambda part: part.layers.update(coverage=np.ones(part.shape)), "counts of reads in 'b'"),
        (lambda part: setattr(part, "obs_names", ["sample0001", *part.obs_names[1:]]), "'sample0001' are in more"),
        (lambda part: setattr(part, "var_names", "x" + part.var_names), "No probe is in all"),
        (lambda part: part.obs.insert(0, "source", 1), "label="),
    ],
)
def test_what_cannot_be_joined(study, change, message):
    change(second := study[40:].copy())
    with pytest.raises(ValueError, match=message):
        dk.io.concat({"a": study[:40], "b": second})
