"""Summary statistics, meta-analysis, and what results share."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, from_m_values, m_values, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import stats
from test_storage import assert_equal, reopened

import dmrkit as dk

LIMMA = (
    "logFC\tt\tP.Value\tadj.P.Val\tB\ncg01\t0.5\t2.5\t0.02\t0.04\t-3\n"
    "cg02\t-1\t-40\t0\t0\t99\ncg03\tNA\tNA\tNA\tNA\tNA\n"
)


@pytest.fixture
def cohorts():
    study = dk.datasets.simulate(160, 400, n_regions=3, effect=1.2)
    return [study[:70].copy(), study[70:].copy()]


def summarise(cohorts, **options):
    return [dk.tl.dmrff_summary(cohort, "group", **options) for cohort in cohorts]


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_text(text)
    return dk.io.read_sumstats(tmp_path / name, **options)


def test_a_position_counts_from_one_beside_pyranges_columns(tmp_path):
    adata = read(tmp_path, "p.csv", "Chromosome,Start,End,pos,p\nchr1,9,10,10,0.5\n", genome="hg19")
    assert adata.var["Start"].tolist() == [9]


def test_limma_table(tmp_path):
    probes = pd.DataFrame({"probe_id": ["cg03", "cg02", "cg01"], "chrom": "chr1", "position": [30, 20, 10]})
    adata = read(tmp_path, "top.tsv", LIMMA, probes=probes, genome="hg19")
    table = dk.get.probes(adata, "ewas")
    assert adata.shape == (0, 3)
    assert_allclose(table[["Start", "estimate", "padj"]], [[9, 0.5, 0.02], [19, -1, 0], [29, np.nan, np.nan]])
    assert table["neg_log10_p"].iloc[1] == pytest.approx(-(np.log(2) + stats.norm.logsf(40)) / np.log(10))
    assert table["status"].tolist() == ["ok", "ok", "no statistic"]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.bed", "chr1\t9\t10\t0.5\nchr1\t19\t20\t0.01\n", {}),
        ("a.bed", "#chrom\tstart\tend\tt\tp\nchr1\t9\t10\t0.3\t0.5\nchr1\t19\t20\t0.9\t0.01\n", {}),
        ("a.bed", "track name=x\nchr1\t10\t10\tcg1\t0.5\nchr1\t20\t20\tcg2\t0.01\n", {"pvalue": 5}),
        ("a.csv", "CpG;chr;pos;mine\ncg1;1;10;0,5\ncg2;1;20;0,01\n", {"pvalue": "mine"}),
        ("a.txt", "chr pos Effect StdErr\n1 10 0.6744897502 1\n1 20 -5.151658607 2\n", {}),
    ],
)
def test_other_layouts(tmp_path, name, text, options):
    table = dk.get.probes(read(tmp_path, name, text, genome="hg19", **options), "ewas")
    assert_allclose(table[["Start", "End", "pvalue"]].astype(float), [[9, 10, 0.5], [19, 20, 0.01]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,fdr\ncg1,0.1\ncg2,0.2\n", {}, "no p-values"),
        ("id,p\ncg1,3.2\ncg2,0.2\n", {}, r"lie in \[0, 1\].*'cg1'"),
        ("id,p\ncg1,0.1\ncg1,0.2\n", {}, "repeated"),
        ("id,p\ncg1,<0.001\ncg2,0.2\n", {}, "'<0.001'"),
        ("id,p\ncg1,0.1\ncg2,0.2\n", {"pvalue": "P2"}, "not a column"),
        ("chr,pos,p\n1,5,0.1\n1,9,0.2\n", {}, "Say which build"),
    ],
)
def test_bad_tables(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "a.csv", text, **options)


def test_callers_on_summary_statistics(study, tmp_path):
    dk.tl.ewas(study, "group", inference="published")
    summaries = dk.io.read_sumstats(dk.get.probes(study, "ewas"), genome="simulated")
    dk.tl.dmrcate(summaries, inference="published")
    found = summaries.uns["dmrcate"]["regions"]
    assert_same(found, result(study, "dmrcate", "group", inference="published", n_perms=None)[found.columns])
    dk.tl.combp(summaries)
    summaries.uns["truth"] = study.uns["truth"]
    assert dk.get.recovery(summaries, "combp")["found"].iloc[1:].all()
    for suffix in ("h5ad", "zarr"):
        again = reopened(summaries, tmp_path / f"summaries.{suffix}")
        assert_equal(dict(summaries.uns), dict(again.uns))
        assert sum(len(line.get_xdata()) for line in dk.pl.manhattan(again, "ewas").lines[:4]) == 400
    with pytest.raises(ValueError, match="'covariates' cannot apply"):
        dk.tl.combp(summaries, covariates=["age"])
    with pytest.raises(ValueError, match="needs the samples"):
        dk.tl.dmrff(summaries, "group")


@pytest.mark.calibration
def test_summary_statistics_hold_their_error_rate():
    null = dk.datasets.chains(400, n_regions=0, n_null=1500)
    m, rng, smallest = m_values(null), np.random.default_rng(0), {"calibrated": [], "published": []}
    for _ in range(40):
        table = null.var.iloc[:, :3].assign(p=stats.linregress(rng.normal(size=(400, 1)), m).pvalue)
        summaries = dk.io.read_sumstats(table, genome="simulated")
        for inference, runs in smallest.items():
            dk.tl.combp(summaries, inference=inference)
            runs.append(smallest_padj(summaries.varm["combp"]))
    assert_holds_its_rate(smallest["calibrated"])
    assert np.sum(np.less(smallest["calibrated"], 0.05)) <= 5 < np.sum(np.less(smallest["published"], 0.05))


def test_meta_analysis_follows_the_definition(cohorts):
    def own(cohort, region):
        inside = (cohort.var["Chromosome"] == region.Chromosome) & cohort.var["Start"].between(region.Start, region.End)
        m = m_values(cohort)[:, inside]
        fit, sd = stats.linregress(cohort.obs["group"].cat.codes.to_numpy(float)[:, None], m), m.std(axis=0, ddof=1)
        inverse = np.linalg.inv(
            np.outer(fit.stderr / sd, fit.stderr / sd) * (np.corrcoef(m.T) + 0.05 * np.eye(len(sd)))
        )
        return (inverse @ (fit.slope / sd)).sum() / inverse.sum(), inverse.sum()

    cohorts[1] = cohorts[1][:, np.arange(400) % 9 != 4].copy()
    meta = dk.tl.dmrff_meta(dict(zip("ab", summarise(cohorts), strict=True)), inference="published")
    assert (meta.varm["dmrff_meta"]["status"] == "not in every cohort").sum() == 44
    regions = meta.uns["dmrff_meta"]["regions"]
    assert regions["n_cpgs"].max() > 2
    for region in regions.itertuples():
        estimates, weights = np.transpose([own(cohort, region) for cohort in cohorts])
        mean = np.average(estimates, weights=weights)
        q = weights @ (estimates - mean) ** 2
        found = region.estimate, region.se, region.estimate_b, region.pvalue_heterogeneity, region.i2
        assert_allclose(found, [mean, weights.sum() ** -0.5, estimates[1], stats.chi2.sf(q, 1), max(1 - 1 / q, 0)])


def test_a_summary_names_no_sample_and_survives_its_file(cohorts, tmp_path):
    paths = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    kept = [dk.tl.dmrff_summary(cohort, "group", path=path) for cohort, path in zip(cohorts, paths, strict=True)]
    assert b"sample00" not in paths[0].read_bytes()
    assert ad.read_h5ad(paths[0]).shape == (0, 400)
    assert not cohorts[0].varm
    calibrated, published = dk.tl.dmrff_meta(paths), dk.tl.dmrff_meta(kept, inference="published")
    assert_equal(dict(calibrated.uns), dict(reopened(dk.tl.dmrff_meta(kept), tmp_path / "meta.zarr").uns))
    one, other = (meta.uns["dmrff_meta"]["regions"] for meta in (calibrated, published))
    assert_allclose(one["statistic"], other["statistic"])
    assert (one["pvalue"] >= other["pvalue"] * (1 - 1e-9)).all()
    assert (one["padj"] < 0.05).sum() >= 3


def test_cohorts_that_cannot_be_combined(cohorts):
    a, b = summarise(cohorts)
    moved, other_build = b.copy(), b.copy()
    moved.var[["Start", "End"]] += 1
    other_build.uns["dmrkit"]["genome"] = "hg19"
    cases = {
        "at least two": [a],
        "count twice": [a, a],
        "different things": [a, *summarise(cohorts[1:], reference="case")],
        "dropped or reordered": [a, b[:, ::2].copy()],
        "lie elsewhere": [a, moved],
        "build hg19": [a, other_build],
        "not made by": [a, cohorts[1]],
    }
    for message, summaries in cases.items():
        with pytest.raises(ValueError, match=message):
            dk.tl.dmrff_meta(summaries)


def test_overlap(cohorts):
    cohorts[1] = cohorts[1][:, 20:].copy()
    for cohort in cohorts:
        dk.tl.ewas(cohort, "group")
        dk.tl.dmrff(cohort, "group")
    first, second = ({*cohort.var_names[cohort.varm["ewas"]["padj"] < 0.2]} for cohort in cohorts)
    table = dk.get.overlap({"a": cohorts[0], "b": cohorts[1]}, "ewas", alpha=0.2)
    assert {*table.index} == first | second
    assert {*table.index[table["n_results"] == 2]} == first & second
    assert {*table.index[table["b"].isna()]} == first - {*cohorts[1].var_names}

    merged = dk.get.overlap(cohorts[1], ["ewas", "dmrff"], level="regions")
    for key in ("ewas", "dmrff"):
        assert merged[key].equals(merged.count_overlaps(dk.get.regions(cohorts[1], key, alpha=0.05))["Count"] > 0)
    assert merged["n_results"].max() == 2
    assert not len(dk.get.overlap(cohorts[1], ["ewas", "dmrff"], level="regions", alpha=0))


def test_a_strong_covariate_does_not_mislead_the_meta_analysis():
    rng, x, batch = np.random.default_rng(0), np.arange(100) % 2, np.arange(100) // 50
    shift = 4 * rng.normal(size=3000)
    noises = (np.repeat(rng.normal(size=(100, 600)), 5, axis=1) + 0.4 * rng.normal(size=(100, 3000)) for _ in "ab")
    cohorts = [from_m_values(0.1 * (noise + np.outer(batch, shift)), group=x, batch=batch) for noise in noises]
    summaries = summarise(cohorts, covariates="batch")
    smallest = [
        dk.tl.dmrff_meta(summaries, inference=mode).varm["dmrff_meta"]["padj"].min()
        for mode in ("calibrated", "published")
    ]
    assert smallest[0] > 0.05 > smallest[1]


def test_refused_summaries(study):
    with pytest.raises(ValueError, match="could show who is in it"):
        dk.tl.dmrff_summary(study[:20].copy(), "group")
    best = dk.io.read_sumstats(study.var.iloc[:, :3].assign(p=np.linspace(0.001, 0.05, 400)), genome="hg19")
    with pytest.raises(ValueError, match="a selection of the best"):
        dk.tl.combp(best)


def test_a_table_of_many_blocks_of_text(tmp_path):
    p = np.random.default_rng(0).random(120_000)
    pd.DataFrame({"pvalue": p, "note": "x" * 150}).rename(index="cg{:08}".format).to_csv(tmp_path / "p.csv")
    assert_allclose(dk.io.read_sumstats(tmp_path / "p.csv").varm["ewas"]["pvalue"], p)


def test_a_written_result_is_read_as_summary_statistics(study, tmp_path):
    dk.tl.ewas(study, "group")
    dk.io.write_regions(dk.get.regions(study, "ewas"), tmp_path / "ewas.tsv")
    again = dk.io.read_sumstats(tmp_path / "ewas.tsv", genome="simulated")[:, study.var_names]
    assert list(again.var["Start"]) == list(study.var["Start"])
    assert again.uns["ewas"]["params"]["contrast"] == "group: case vs control"
    assert_allclose(again.varm["ewas"][["estimate", "pvalue"]], study.varm["ewas"][["estimate", "pvalue"]])
