"""The checks and normalisation of arrays, on simulated IDAT files whose truth is known."""

import re
from html import unescape

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from test_idats import read

import dmrkit as dk
from dmrkit._cli import main

PLANTED = ["sex", "duplicate", "duplicate", "mixture", "bisulfite conversion"]


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    truth = dk.datasets.simulate_idats(folder := tmp_path_factory.mktemp("checks") / "idats", 12, 1500, rng=3)
    return folder, truth, read(folder, folder / "SampleSheet.csv")


@pytest.fixture
def raw(scanned):
    return scanned[2].copy()


def findings(study, **options):
    """Return each finding's sample, by its number, and check."""
    names = list(study.obs_names)
    table = dk.pp.check_samples(study, **options, copy=True).uns["sample_checks"]["findings"]
    return sorted(zip(map(names.index, table["sample"]), table["check"], strict=True))


def test_what_was_planted_is_found_and_nothing_else(raw):
    assert findings(raw) == list(enumerate(PLANTED))
    ids = raw.obs_names
    dk.pp.check_samples(raw, drop="failed")
    metrics = raw.uns["sample_checks"]["metrics"]
    assert metrics["conversion"].iloc[4] == pytest.approx(0.6, abs=0.04)
    assert metrics["foreign_dna"].iloc[3] == pytest.approx(0.2, abs=0.04)
    assert raw.uns["dropped_samples"]["reason"].to_dict() == {ids[4]: "bisulfite conversion"}
    assert list(raw.obs["qc_outcome"]) == ["flagged"] * 4 + ["passed"] * 7
    dk.pp.check_samples(raw, drop="flagged")
    assert list(raw.obs_names) == list(ids[5:])


@pytest.mark.parametrize("m_values", [False, True])
def test_a_matrix_serves_for_sex_and_identity(raw, m_values):
    values = raw.to_df().drop(raw.obs_names[4])
    values = special.logit(values) / np.log(2) if m_values else values
    study = dk.io.read_betas(
        values,
        samples=raw.obs[["sex"]],
        probes=raw.var[["Chromosome", "Start", "End"]],
        genome="hg19",
        scale="m" if m_values else "beta",
    )
    assert findings(study) == list(enumerate(PLANTED[:4]))
    assert dk.pl.sex(dk.pp.check_samples(study, copy=True)).get_ylabel() == "Sample"


@pytest.mark.parametrize("codes", [("F", "m "), (2, 1), (0.0, 1.0), ("M", "H")])
def test_sex_as_people_code_it(raw, codes):
    raw.obs["Gender"] = raw.obs.pop("sex").astype("str").map(dict(zip(("female", "male"), codes, strict=True)))
    raw.obs.loc[raw.obs_names[7], "Gender"] = "unknown" if isinstance(codes[0], str) else -9
    assert [sample for sample, check in findings(raw) if check == "sex"] == [0]


def test_a_study_of_one_sex_and_a_tumour_without_y(raw):
    men = raw[5:][raw.obs["sex"][5:] == "male"].copy()
    men.obsm["technical"].loc[men.obs_names[0], "y_intensity"] /= 30
    assert findings(men) == []
    dk.pp.check_samples(men)
    assert list(men.obs["qc_sex"].astype("str").fillna("")) == [""] + ["male"] * (men.n_obs - 1)


def test_samples_of_one_person(raw):
    raw.obs["donor"] = list("abbcdeefghi") + [None]  # noqa: RUF005
    assert findings(raw, person="donor") == [(0, "sex"), (3, "mixture"), (4, PLANTED[4]), (5, "swap"), (6, "swap")]


def test_weak_samples_and_controls(raw):
    raw.X[6, :300] = np.nan
    technical = raw.obsm["technical"]
    technical.loc[raw.obs_names[7], "intensity"] /= 6
    technical.loc[raw.obs_names[8], "dnp_red"] = 900
    assert findings(raw)[5:] == [(6, "missing"), (7, "intensity"), (8, "staining, red")]
    with pytest.raises(ValueError, match="would drop all samples"):
        dk.pp.check_samples(raw[[6]].copy(), drop="failed")


def test_checking_a_filtered_study_keeps_what_it_cannot_check(raw, tmp_path):
    ids = raw.obs_names
    dk.pp.check_samples(raw, drop="failed")
    first = raw.uns["sample_checks"]
    dk.pp.filter_probes(raw, drop_sex=True)
    raw.write_h5ad(tmp_path / "study.h5ad")
    saved = ad.read_h5ad(tmp_path / "study.h5ad")
    for _ in range(2):
        dk.pp.check_samples(saved)
        again = saved.uns["sample_checks"]
        pd.testing.assert_frame_equal(again["findings"], first["findings"])
        for name in ("outcome", "foreign_dna", "predicted_sex"):
            pd.testing.assert_series_equal(again["metrics"][name][ids], first["metrics"][name])
    assert_array_equal(again["densities"][-1], first["densities"][4])

    saved.obs["sex"] = saved.obs["qc_sex"]
    saved.obs["donor"] = list("abbceefghij")
    dk.pp.check_samples(saved, person="donor")
    named = saved.uns["sample_checks"]["findings"].set_index("sample")["check"].to_dict()
    assert named == {ids[3]: "mixture", ids[4]: PLANTED[4], ids[5]: "swap", ids[6]: "swap"}
    saved.write_h5ad(tmp_path / "again.h5ad")


def test_flags_outlast_a_join_and_the_filter_of_a_samples_failed_probes(raw):
    raw.X[6, :300] = np.nan
    dk.pp.check_samples(raw)
    dk.pp.filter_probes(raw)
    assert (6, "missing") in findings(raw)
    joined = ad.concat([raw[:6], raw[6:]], merge="same")
    for _ in range(2):
        dk.pp.check_samples(joined)
        assert list(np.flatnonzero(joined.obs["qc_outcome"] != "passed")) == [0, 1, 2, 3, 4, 6]
    del joined.obs["qc_outcome"]
    assert findings(joined) == [(0, "sex"), (4, PLANTED[4])]


def with_x(scores, y_betas=None):
    """Return a study in which these shares of 100 probes on X are half methylated, with 30 on Y if they are given."""
    betas = np.where(np.arange(100) < np.round(100 * np.array(scores))[:, None], 0.45, 0.05)
    if y_betas is not None:
        betas = np.c_[betas, np.repeat(np.array(y_betas)[:, None], 30, axis=1)]
    var = pd.DataFrame({"Chromosome": np.where(np.arange(betas.shape[1]) < 100, "X", "Y")}).rename("cg{}".format)
    return ad.AnnData(betas, var=var)


def sexes(study):
    called = dk.pp.check_samples(study, max_missing=0.5, copy=True).obs["qc_sex"]
    return "".join(called.astype("str").str[0].fillna("-"))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        pytest.param([0.2, 0.25, 0.9, 0.95], "mmff", id="blood"),
        pytest.param([0.3, 0.37, 0.5, 0.56, 0.6, 0.66], "mmffff", id="placentas"),
        pytest.param([0.47, 0.5, 0.56, 0.6], "----", id="female placentas"),
        pytest.param([0.48, 0.52, 0.85, 0.9], "--ff", id="women and their tumours"),
        pytest.param([0.2, 0.25, 0.51, 0.9], "mm-f", id="one tumour"),
        pytest.param([0.36, 0.38, 0.43, 0.48, 0.9], "mmmmf", id="men with much background"),
    ],
)
def test_sex_from_x_alone(scores, expected):
    assert sexes(with_x(scores)) == expected


def test_a_swap_among_placentas_is_flagged():
    study = with_x([0.3, 0.33, 0.37, 0.51, 0.56, 0.6, 0.66])
    study.obs["sex"] = list("FMMMFFF")
    assert findings(study) == [(0, "sex"), (3, "sex")]


def test_a_woman_without_an_inactive_x_has_no_y_either():
    assert sexes(with_x([0.2, 0.2, 0.2, 0.9], [0.9, 0.5, np.nan, 0.5])) == "m--f"
    assert sexes(with_x([0.2, 0.9], [np.nan, np.nan])) == "mf"


def test_a_scrambled_sample_is_flagged_and_a_small_tissue_is_not():
    random = np.random.default_rng(0)
    m_values = random.normal(0, 3, 600) + random.normal(0, 0.4, (14, 600))
    m_values[:2] += random.normal(0, 4, 600)
    m_values[2] += random.normal(0, 1.5, 600)
    study = designed(special.expit(m_values))
    assert findings(study) == []
    study.X[5] = random.permutation(study.X[5])
    study.X[6, :300] = study.X[6, 1:301]
    assert findings(study) == [(5, "outlier"), (6, "outlier")]
    closest = dk.pp.check_samples(study, copy=True).uns["sample_checks"]["metrics"]["closest_sample"]
    assert_allclose(closest, np.sort(np.corrcoef(study.X))[:, -2], atol=1e-3)
    assert findings(designed(random.uniform(size=(14, 600)))) == []


def designed(betas):
    var = pd.DataFrame({"design": np.where(np.arange(betas.shape[1]) % 4, "II", "I")}).rename(index="cg{}".format)
    return ad.AnnData(betas, var=var)


def three_states(n_samples, n_probes=12_000):
    random = np.random.default_rng(0)
    shapes = np.array([[3, 60], [5, 5], [50, 4]])[random.choice(3, n_probes, p=[0.4, 0.2, 0.4])]
    return random.beta(*shapes.T, (n_samples, n_probes))


def test_type_ii_gets_its_range_back():
    truth = three_states(2)
    second = np.arange(truth.shape[1]) % 4 > 0
    study = designed(np.where(second, [[0.08], [0]] + [[0.8], [1]] * truth, truth))
    study.X[0, 1] = np.nan
    before = study.X.copy()
    dk.pp.correct_type2(study)
    assert np.nanmean(np.abs(before - truth)[0, second]) > 0.06
    assert (np.nanmean(np.abs(study.X - truth)[:, second], axis=1) < 0.006).all()
    assert_allclose(study.X[:, ~second], before[:, ~second], 1e-12)
    assert_array_equal(np.isnan(study.X), np.isnan(before))
    assert stats.spearmanr(study.X[1, second], before[1, second]).statistic > 0.99999
    with pytest.raises(ValueError, match="correct_type2 already"):
        dk.pp.correct_type2(study)


def test_quantile_normalisation_against_sorting():
    study = designed(three_states(4) ** np.array([[0.7], [1], [1.2], [1.5]]))
    done = dk.pp.normalize(study, method="quantile", copy=True)
    for kind in ("I", "II"):
        own = study[:, study.var["design"] == kind].X
        wanted = np.sort(own).mean(axis=0)[stats.rankdata(own, "ordinal", axis=1).astype(int) - 1]
        assert np.abs(done[:, study.var["design"] == kind].X - wanted).mean() < 5e-4
    with pytest.raises(ValueError, match="method='quantile'"):
        dk.pp.normalize(study)


def test_functional_normalisation_removes_a_batch_and_keeps_biology(raw):
    batch, tumour = np.arange(12) % 2, np.arange(12) // 6
    truth = three_states(12) * (1 - 0.2 * tumour[:, None])
    study = designed(truth ** (1 + 0.3 * batch[:, None]))
    technical = raw.obsm["technical"].iloc[[0] * 12].set_axis(study.obs_names)
    study.obsm["technical"] = technical.mul(1 + batch, axis=0)
    means = dk.pp.normalize(study, copy=True).X.mean(axis=1)
    assert np.ptp(pd.Series(study.X.mean(axis=1)).groupby(batch).mean()) > 0.03
    assert np.ptp(pd.Series(means).groupby(batch).mean()) < 0.001
    assert np.ptp(pd.Series(means).groupby(tumour).mean()) == pytest.approx(0.1, abs=0.01)
    dk.pp.control_pcs(study, n_pcs=3)
    assert abs(np.corrcoef(study.obsm["control_pcs"].squeeze(), batch)[0, 1]) == pytest.approx(1)


def test_the_steps_agree_in_memory_on_disk_and_in_a_mudata(raw, scanned, tmp_path, monkeypatch):
    monkeypatch.setattr("dmrkit.io._zarr._WIDEST_CHUNK", 500)
    dk.io.write_zarr(raw, tmp_path / "raw.zarr")
    stored, both, snps = (
        dk.io.read_zarr(tmp_path / "raw.zarr"),
        MuData({"meth": raw.copy()}),
        raw.to_df().filter(like="rs"),
    )
    for data in (raw, stored, both):
        dk.pp.check_samples(data, drop="failed")
        dk.pp.correct_type2(data)
        dk.pp.normalize(data)
    with pytest.warns(ad.ImplicitModificationWarning):
        dk.pp.correct_type2(view := scanned[2][np.arange(12) != 4])
    dk.pp.normalize(view)
    assert hasattr(stored.X, "dask")
    assert list(scanned[2].uns["dmrkit"]["preprocessing"]) == ["idats"]
    for values in (stored.X, both["meth"].X, view.X):
        assert_array_equal(values, raw.X)
    assert_array_equal(raw[:, snps.columns].X, snps.loc[raw.obs_names])
    errors = [
        np.nanmean(np.abs(own[raw.obs_names[4:], scanned[1].var_names].X - scanned[1][raw.obs_names[4:]].X))
        for own in (scanned[2], raw)
    ]
    assert errors[1] < 0.8 * errors[0]
    dk.io.write_zarr(stored, tmp_path / "done.zarr")
    again = dk.io.read_zarr(tmp_path / "done.zarr").uns["sample_checks"]
    for name in ("findings", "metrics"):
        pd.testing.assert_frame_equal(again[name], raw.uns["sample_checks"][name])


def test_three_samples_keep_their_differences(scanned):
    folder = scanned[0]
    study = dk.io.read_idats(folder / "SampleSheet.csv", probes=folder / "manifest.csv", genome="simulated")[5:8].copy()
    study.X[0] **= 2
    np.testing.assert_allclose(dk.pp.normalize(study, copy=True).X, study.X, atol=2e-3)


def test_the_command_goes_from_idat_files_to_a_report(scanned, tmp_path):
    folder, truth, _ = scanned
    (sheet := tmp_path / "sheet.csv").write_text(
        (folder / "SampleSheet.csv").read_text().replace("sample0003", "<b>$^$")
    )
    files = [folder, "--samples", sheet, "--probes", folder / "manifest.csv", "--out", out := tmp_path / "out"]
    design = ["--variable", "group", "--sva", "--batch", "control_pcs", "--tied", "keep", "--methods", "ewas"]
    main(["run", *map(str, files), "--genome", "hg19", *design])
    page = (out / "report.html").read_text()
    opening = unescape(
        re.sub(r"(<[^>]*>\s*)+", "|", page[page.index('<h3 id="quality"') : page.index("metrics</summary>")])
    )
    summary = unescape(page[: page.index('<h2 id="loci"')])
    assert all(sample in summary for sample in truth.obs_names[:5])
    assert opening.startswith("|Quality control|Of 12 samples, 7 passed, 4 were flagged and 1 failed.")
    named = re.findall(r"\|(\d+_R\w+)\|[^|]+\|(?:flagged|failed)\|([^|]+)", opening)
    assert sorted(named) == list(zip(truth.obs_names, PLANTED, strict=False))
    assert "|<b>$^$|flagged|mixture|kept|" in opening
    assert all(doi in page for doi in ("gkt090", "gky691", "bts680", "s13059-014-0503-2"))
    study = ad.read_h5ad(out / "study.h5ad")
    assert (study.n_obs, set(study.uns["dmrkit"]["preprocessing"])) == (11, {"idats", "correct_type2", "normalize"})
    assert list(study.obsm["sva"])[:2] == ["batch1", "batch2"]
    assert not [path for path in out.iterdir() if path.is_dir()]
