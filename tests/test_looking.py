"""The PCA, the command that only looks, cell fractions between groups, and hits that are SNPs."""

import re
from html import unescape

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy
import statsmodels.formula.api as smf
from helpers import drawn_counts, m_values
from numpy.testing import assert_allclose

import dmrkit as dk
from dmrkit._cli import main
from dmrkit._kernels.clumps import count_clumps
from dmrkit.pl._associations import Variables, outliers
from dmrkit.pp._checks.identity import _COMMON


def test_pca_is_that_of_the_most_variable_m_values(study, tmp_path):
    study.X[np.random.default_rng(0).random(study.shape) < 0.05] = np.nan
    study.var_names = ["rs1", *study.var_names[1:]]
    study.X[:, 0] = np.arange(80) % 2
    table = pd.DataFrame(m_values(study)[:, 1:])
    table = table.fillna(table.mean())
    table = table[table.std().nlargest(100).index]
    vectors, lengths, _ = np.linalg.svd(table - table.mean(), full_matrices=False)
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    for each in (study, dk.io.read_zarr(tmp_path / "study.zarr")):
        dk.pp.pca(each, 5, n_probes=100)
        assert_allclose(np.abs(each.obsm["X_pca"]), np.abs(vectors * lengths)[:, :5], atol=1e-6)
        assert_allclose(each.uns["pca"]["variance_ratio"], (lengths**2 / np.sum(lengths**2))[:5])
        assert list(np.flatnonzero(each.varm["PCs"][:, 0])) == sorted(table.columns + 1)
    scanpy.pl.pca(study, color="group", annotate_var_explained=True, show=False)
    scanpy.pp.neighbors(study, transformer="sklearn")
    assert study.obsp["distances"].nnz


def test_pca_of_counts_follows_the_groups_and_not_the_depth():
    levels = np.full((12, 300), 0.5)
    levels[::2, :60] = 0.8
    depth = np.repeat([3, 60], 6)[:, None]
    study = drawn_counts(levels, depth, np.random.default_rng(0))
    dk.pp.pca(study)
    assert len(set(np.sign(study.obsm["X_pca"][:, 0]) * np.tile([1, -1], 6))) == 1


def test_qc_names_a_plate_and_an_outlier(study, tmp_path):
    random = np.random.default_rng(0)
    study.obs["run_no"] = np.arange(80) % 4
    study.X[study.obs["run_no"] == 1] **= 2
    study.X[9] = (study.X[9] + random.normal(0, 0.15, 400)).clip(0.01, 0.99)
    study.to_df().T.to_csv(tmp_path / "betas.csv")
    study.obs.to_csv(tmp_path / "samples.csv")
    main(["qc", str(tmp_path / "betas.csv"), "--samples", str(tmp_path / "samples.csv"), "--out", str(tmp_path / "qc")])
    page = unescape((tmp_path / "qc" / "report.html").read_text())
    assert re.search(r"run_no explains [89]\d% of PC1", page)
    assert "Outlying in the principal components: 'sample0009'," in page
    table = pd.read_csv(tmp_path / "qc" / "sample_checks.tsv", sep="\t", index_col="sample")
    assert list(table.query("pca_outlier").index) == ["sample0009"]
    figure = dk.pl.components(ad.read_h5ad(tmp_path / "qc" / "study.h5ad"))
    assert [text.get_text() for text in figure.axes[0].texts] == ["sample0009"]


def test_groups_of_few_samples_are_no_outliers():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 20)))
    scores.iloc[:3, 0] += 50
    assert outliers(scores).empty


def test_a_chip_that_goes_with_the_groups_is_named():
    ids = [f"20000000000{i // 8}_R0{i % 8 + 1}C01" for i in range(32)]
    obs = pd.DataFrame({"group": np.repeat(list("ab"), 16), "title": np.repeat(list("AB"), 16)}, ids)
    found = Variables.of(obs[["group"]], obs, None, np.random.default_rng(0).normal(size=(32, 2)), np.array([0.5, 0.3]))
    assert found.confounded(obs[["group"]]) == {"chip": pytest.approx(1)}


@pytest.fixture
def mixed(study):
    shares = np.where(study.obs[["group"]] == "case", [30, 12, 8, 0.3], [22, 20, 8, 0.3])
    fractions = [np.random.default_rng(i).dirichlet(own) for i, own in enumerate(shares)]
    study.obsm["cell_fractions"] = pd.DataFrame(fractions, study.obs_names, ["Neu", "T", "B", "Eos"]).assign(Baso=0.0)
    return study


def test_fractions_are_compared_as_least_squares_does(mixed, tmp_path):
    dk.tl.compare_fractions(mixed, "group", reference="control", covariates="age")
    mixed.write_h5ad(tmp_path / "study.h5ad")
    table = mixed.uns["compare_fractions"]["cell_types"]
    both = mixed.obs.join(mixed.obsm["cell_fractions"]).assign(case=mixed.obs["group"] == "case")
    for name in ("Neu", "T", "B", "Eos"):
        fit = smf.ols(f"Q('{name}') ~ case + age", both).fit()
        assert table.loc[name, "estimate"] == pytest.approx(fit.params.iloc[1])
        assert table.loc[name, "mean_case"] == pytest.approx(both.loc[both["case"], name].mean())
        assert table.loc[name, "ci_high"] - table.loc[name, "ci_low"] == pytest.approx(4 * fit.bse.iloc[1], rel=0.25)
    assert list(table.index[table["padj"] < 0.05]) == ["Neu", "T"]
    ax = dk.pl.cell_fractions(ad.read_h5ad(tmp_path / "study.h5ad"))
    assert ax.get_yticklabels()[0].get_text() == f"Neu\np = {table.loc['Neu', 'padj']:.2g}"
    mixed.obsm["cell_fractions"] = mixed.obsm["cell_fractions"] ** 2
    with pytest.raises(ValueError, match="out of date"):
        dk.pl.cell_fractions(mixed)


def test_the_report_warns_of_fractions_that_differ_unless_they_are_adjusted_for(mixed, tmp_path):
    mixed.uns["cell_fractions"] = {"params": {"tool": "cell_fractions", "reference": "blood"}, "n_probes": 300}
    for covariates in ([], ["cell_fractions"]):
        dk.tl.ewas(mixed, "group", covariates=covariates, inference="published")
        dk.pl.report(mixed, tmp_path / "report.html")
        page = unescape((tmp_path / "report.html").read_text())
        assert "Change in fraction" in page
        assert ("The cell types 'Neu', 'T' differ" in page) == (not covariates)


def test_genotypes_make_clumps_and_groups_and_spread_do_not():
    random = np.random.default_rng(0)
    groups = np.arange(60) % 2
    clumps = [random.binomial(2, 0.4, 60) / 2, (np.arange(60) < 4) / 2, groups]
    betas = 0.05 + 0.9 * np.array(clumps) + random.normal(0, 0.03, (3, 60))
    betas[0, :5] = np.nan
    assert count_clumps(betas, groups, 2).tolist() == [3, 2, 1]
    assert (count_clumps(random.uniform(size=(2000, 60)), groups, 2) == 1).all()
    peak_with_tail = np.where(np.arange(300) < 250, 0.03, random.uniform(0, 0.8, (500, 300)))
    assert (count_clumps(peak_with_tail, np.arange(300) % 2, 2) == 1).mean() > 0.98


def test_a_region_counts_its_clumped_probes(study, tmp_path):
    dk.tl.scan(study, "group")
    best = dk.get.regions(study, "scan").iloc[0]
    frequency = np.where(study.obs["group"] == "case", *[0.8, 0.2][:: int(np.sign(best["estimate"]))])
    column = study.var_names.get_loc(best["probe_ids"].split(";")[1])
    study.X[:, column] = 0.05 + 0.45 * np.random.default_rng(0).binomial(2, frequency)
    dk.tl.scan(study, "group")
    dk.tl.flag_clumps(study, "scan")
    study.write_h5ad(tmp_path / "study.h5ad")
    regions = dk.get.regions(ad.read_h5ad(tmp_path / "study.h5ad"), "scan")
    assert (regions["n_clumped"].isna() == (regions["padj"] >= 0.05)).all()
    (flagged,) = regions.loc[regions["n_clumped"].fillna(0) > 0, "probe_ids"]
    assert best["probe_ids"].split(";")[1] in flagged


def with_snps(study, genotypes, ids, genome):
    betas = 0.05 + 0.45 * genotypes + np.random.default_rng(0).normal(0, 0.015, genotypes.shape)
    snps = pd.DataFrame(betas.clip(0, 1), study.obs_names, ids)
    both = dk.io.read_betas(study.to_df().join(snps).T, genome=genome)
    dk.pp.check_samples(both)
    return both.uns["sample_checks"]


def test_inbred_mice_are_no_duplicates(study):
    strain = np.tile(2 * np.random.default_rng(0).integers(2, size=200), (12, 1))
    ids = [f"rs{j}_TC21" for j in range(200)]
    assert set(with_snps(study[:12], strain, ids, "hg38")["findings"]["check"]) == {"duplicate"}
    checks = with_snps(study[:12], strain, ids, "mm39")
    assert checks["findings"].empty
    assert "duplicates and mixtures" in checks["skipped"]


def test_rare_variants_do_not_make_strangers_alike(study):
    random = np.random.default_rng(0)
    frequencies = np.r_[np.full(65, 0.5), random.choice([0.005, 0.995], 2000)]
    genotypes = random.binomial(2, frequencies, (12, 2065))
    genotypes[1] = genotypes[0]
    findings = with_snps(study[:12], genotypes, [f"rs{j}_BC21" for j in (*_COMMON, *range(2000))], "hg38")["findings"]
    assert findings[["sample", "check"]].to_numpy().tolist() == [
        ["sample0000", "duplicate"],
        ["sample0001", "duplicate"],
    ]
