"""Cohorts' tables, their meta-analysis, and replication."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import GOLDEN
from helpers import assert_same, from_m_values, m_values
from numpy.testing import assert_allclose
from scipy import stats
from test_storage import assert_equal, reopened

import dmrkit as dk


@pytest.fixture
def cohorts():
    """Three cohorts of different probes, in which the first 30 rise with age."""
    rng, made = np.random.default_rng(0), {}
    for number, name in enumerate("abc"):
        age, x = rng.uniform(20, 70, 90), np.arange(90) % 2 == 1
        m = rng.normal(size=(90, 600)) * 0.5 + np.outer(age - 45, 0.02 * (np.arange(600) < 30))
        study = from_m_values(m, age=age, x=np.where(x, "case", "a control"))
        study.uns["dmrkit"] = {"genome": "hg19"}
        made[name] = study[:, np.arange(600) % 5 != number].copy()
    return made


def summarise(cohorts, tool=dk.tl.cohort_summary, **options):
    return {name: tool(cohort, "age", **options) for name, cohort in cohorts.items()}


def plain(summary, *columns):
    return summary.varm["ewas"][["estimate", "se", *columns]].rename_axis("CpG").reset_index()


@pytest.mark.parametrize(
    ("method", "options"),
    [("FE", {}), ("DL", {"model": "random", "tau2": "DL", "test": "z"}), ("REML", {"model": "random", "test": "z"})],
)
def test_matches_metafor(method, options):
    tables = dict(list(pd.read_csv(GOLDEN / "cohorts.tsv", sep="\t").groupby("cohort")))
    expected = pd.read_csv(GOLDEN / "metafor.tsv", sep="\t", index_col=0).query("method == @method")
    expected = expected.drop(columns=["method", *["tau2"] * (method == "FE")])
    meta = dk.tl.meta(tables, **options)
    found = meta.varm["meta"].loc[expected.index]
    assert_allclose(found[expected.columns], expected, rtol=1e-6, atol=1e-8)
    signs = [np.sign(table.set_index("probe_id")["estimate"]).reindex(found.index) for table in tables.values()]
    assert found["direction"].tolist() == list(
        map("".join, zip(*(s.map({1: "+", -1: "-"}).fillna("?") for s in signs), strict=True))
    )
    each = dk.get.cohorts(meta, "cg07")
    assert each["pvalue_without"].max() == pytest.approx(expected.loc["cg07", "pvalue_leave_one_out"])
    assert each["pvalue_without"].idxmax() == found.loc["cg07", "left_out"]


def test_an_effect_of_exactly_zero_has_no_direction():
    tables = [pd.DataFrame({"beta": own, "se": 1.0}, ["cg1", "cg2", "cg3"]) for own in ([0, 1, -1], [1, -0.5, 0.0])]
    assert dk.tl.meta(tables).varm["meta"]["direction"].tolist() == ["0+", "+-", "-0"]


def test_a_published_table_is_least_squares_on_betas(cohorts):
    study = cohorts["a"]
    study.X[:4, 7] = np.nan
    row = dk.tl.cohort_summary(study, "x", covariates=["age"], inference="published").varm["ewas"].iloc[7]
    case, betas = study.obs["x"] == "case", pd.Series(study.X[:, 7], study.obs_names)
    fit = sm.OLS(betas, sm.add_constant(study.obs[["age"]].assign(x=case * 1.0)), missing="drop").fit()
    expected = [fit.params["x"], fit.bse["x"], fit.pvalues["x"], *fit.conf_int().loc["x"]]
    expected += [86, betas.mean(), betas.std(), 43, betas[case].mean(), betas[case].std()]
    names = "estimate se pvalue ci_low ci_high n mean_beta sd_beta n_case mean_beta_case sd_beta_case"
    assert_allclose(row[names.split()].astype(float), expected)


def test_errors_agree_with_calibrated_p_values(cohorts):
    summary = dk.tl.cohort_summary(cohorts["a"], "age")
    table, ewas = summary.varm["ewas"], dk.tl.ewas(cohorts["a"], "age", copy=True).varm["ewas"]
    assert_allclose(2 * stats.norm.sf((table["estimate"] / table["se"]).abs()), table["pvalue"])
    notable = ewas["pvalue"] < 0.05
    assert_allclose(table["statistic"].abs()[notable], stats.norm.isf(ewas["pvalue"][notable] / 2), rtol=0.02)
    chi2 = stats.chi2.isf(table["pvalue"], 1)
    assert summary.uns["ewas"]["inflation"] == pytest.approx(np.median(chi2) / stats.chi2.median(1), rel=1e-4)


def test_files_summaries_and_plain_tables_combine_alike(cohorts, tmp_path):
    paths = {"a": tmp_path / "a.tsv.gz", "b": tmp_path / "b.csv", "c": tmp_path / "c.tsv"}
    summaries = {name: dk.tl.cohort_summary(cohorts[name], "age", path=path) for name, path in paths.items()}
    assert "s0001" not in paths["c"].read_text()
    meta = dk.tl.meta(summaries)
    assert meta.n_vars == 600
    assert meta.varm["meta"]["n"].isin([180, 270]).all()
    assert {*meta.var_names[meta.varm["meta"]["fwer"] < 0.05]} == {f"cg{j:05}" for j in range(30)}
    for other in (paths, summaries | {"b": plain(summaries["b"], "n", "se_robust", "df_robust")}):
        again = dk.tl.meta(other)
        assert_same(again.varm["meta"], meta.varm["meta"], rtol=1e-6)
        assert again.uns["meta"]["params"]["contrast"] == "per unit of age"
    assert_same(dk.tl.meta(paths).var, meta.var)
    dk.tl.combp(meta)
    assert dk.get.regions(meta, "combp", alpha=0.05)["Start"].tolist() == [99]
    assert dk.get.cohorts(meta, key="combp")["estimate"].between(0.002, 0.005).all()
    for suffix in ("h5ad", "zarr"):
        again = reopened(meta, tmp_path / f"meta.{suffix}")
        assert_equal(dict(meta.uns), dict(again.uns))
        assert_equal(dict(meta.varm), dict(again.varm))


@pytest.mark.parametrize("kind", ["summary", "sized", "bare", "dmrff"])
def test_months_against_years(cohorts, kind):
    tool = dk.tl.dmrff_summary if kind == "dmrff" else dk.tl.cohort_summary
    summaries = summarise(cohorts, tool)

    def combine(**options):
        if kind == "dmrff":
            return dk.tl.dmrff_meta(summaries, **options).varm["ewas"]
        columns = {"sized": ["n"], "bare": []}.get(kind)
        tables = summaries if columns is None else {name: plain(one, *columns) for name, one in summaries.items()}
        return dk.tl.meta(tables, **options).varm["meta"]

    right = combine()
    cohorts["b"].obs["age"] *= 12
    summaries["b"] = tool(cohorts["b"], "age")
    with pytest.raises(ValueError, match=r"cohort 'b' are 1[12].* smaller.*rescale=\{'b': 12\}"):
        combine()
    assert_allclose(combine(rescale={"b": 12})[["estimate", "se"]], right[["estimate", "se"]], rtol=1e-3, atol=1e-7)


def test_a_narrow_range_is_no_other_unit_and_pounds_are():
    rng, effects = np.random.default_rng(0), np.r_[np.ones(200), np.zeros(1800)]

    def table(error, factor=1):
        values = {"beta": factor * rng.normal(effects, error), "se": abs(factor) * error, "n": 500}
        return pd.DataFrame(values, [f"cg{j}" for j in range(2000)])

    assert dk.tl.meta([table(0.1), table(0.1), table(0.8)]).varm["meta"]["estimate"][:200].mean() > 0.97
    with pytest.raises(ValueError, match=r"'cohort3' are 2\.2 times"):
        dk.tl.meta([table(0.1), table(0.1), table(0.1, 1 / 2.2)])
    with pytest.raises(ValueError, match="opposite"):
        dk.tl.meta([table(0.1), table(0.11), table(0.1, -1)])


def test_cohorts_that_disagree(cohorts):
    a, b = (dk.tl.cohort_summary(cohorts[name], "x") for name in "ab")
    moved, other_build = b.copy(), b.copy()
    moved.var[["Start", "End"]] += 1000
    other_build.uns["dmrkit"]["genome"] = "hg38"
    cases = {
        "at least two": [a],
        "count twice": [a, plain(a)],
        "different things": [a, dk.tl.cohort_summary(cohorts["b"], "x", reference="case")],
        "same effect=": [a, dk.tl.cohort_summary(cohorts["b"], "x", effect="m")],
        "'cohort2'.*lie elsewhere": [a, moved],
        "'cohort2'.*build hg38": [a, other_build],
        "'cohort2'.*no effects": [a, plain(b, "pvalue").drop(columns="se")],
        "no probe of the cohorts before": [a, plain(b).assign(CpG=lambda table: table["CpG"] + "1")],
    }
    for message, tables in cases.items():
        with pytest.raises(ValueError, match=message):
            dk.tl.meta(tables)
    manifest = pd.DataFrame({"probe_id": [f"cg{j:05}" for j in range(600)], "chrom": "chr2", "position": range(1, 601)})
    placed = dk.tl.meta([a, other_build], probes=manifest, genome="hg19")
    assert placed.var.loc["cg00007", "End"] == 8


@pytest.mark.parametrize(("bias", "inflation", "share"), [(0, 1, 0), (0.2, 1.3, 0.05), (-0.1, 1.1, 0.15)])
def test_the_empirical_null_leaves_real_effects_out(bias, inflation, share):
    rng, n = np.random.default_rng(0), 50_000
    real = (rng.random(n) < share) * rng.choice([-1, 1, 1], n) * rng.normal(4, 1, n)
    ids = pd.Index([f"cg{j}" for j in range(n)])
    tables = [pd.DataFrame({"beta": rng.normal(bias + real, inflation), "se": 1.0}, ids) for _ in range(2)]
    meta = dk.tl.meta(tables, empirical_null=True)
    assert_allclose(meta.uns["meta"]["cohorts"][["null_bias", "null_inflation"]], [[bias, inflation]] * 2, atol=0.04)
    null = meta.varm["meta"]["statistic"][real == 0]
    assert_allclose([null.mean(), null.std()], [0, 1], atol=0.03)


def test_regions_across_cohorts_with_different_probes(cohorts):
    meta = dk.tl.dmrff_meta(summarise(cohorts, dk.tl.dmrff_summary))
    assert meta.varm["ewas"]["pvalue"].notna().all()
    assert (meta.varm["dmrff_meta"]["padj"][:30] < 0.05).all()
    best = dk.get.regions(meta, "dmrff_meta").iloc[0]
    assert_allclose(best[["estimate", "estimate_a", "estimate_c"]].astype(float), 0.02, rtol=0.2)
    # Independent probes, each with an SD of 0.5 and in most cohorts.
    assert best["se"] == pytest.approx(0.5 / 14.4 / np.sqrt(90 * 2.4 * best["n_cpgs"]), rel=0.25)


def test_replication_follows_each_cpgs_direction():
    rng, x = np.random.default_rng(1), np.arange(60) % 2

    def study(*effects):
        change = np.zeros(400)
        change[20:26], change[120:126], change[220:226], change[320:326] = effects
        made = from_m_values(rng.normal(size=(60, 400)) * 0.5 + np.outer(x, change), x=x)
        made.var[["Start", "End"]] += 10_000 * (np.arange(400) // 10)[:, None]
        made.uns["dmrkit"] = {"genome": "hg19"}
        return made

    both = np.tile([1.0, -1.0], 3)
    first, second = study(1, -1, both, 1), study(0.5, 0.5, both / 2, 0.5)[:, :300].copy()
    second.var[["Start", "End"]] += 777
    second.uns["dmrkit"]["genome"] = "hg38"
    dk.tl.scan(first, "x")
    dk.tl.replicate(second, "x", discovery=first, key="scan", inference="published")
    table = second.uns["replicate"]["regions"]
    assert table.index.isin(dk.get.regions(first, "scan", alpha=0.05).index).all()
    assert (table["replicated"] == (table["Start"] // 100_000 != 1)).all()
    assert len(second.uns["replicate"]["unmatched"]) == 1
    inside = (second.varm["replicate"]["region"] == table.index[0]).fillna(False).to_numpy(bool)
    mean = m_values(second)[:, inside].mean(axis=1)
    assert table["estimate"].iloc[0] == pytest.approx(mean[x == 1].mean() - mean[x == 0].mean())
    assert table["pvalue"][~table["same_direction"]].min() > 0.99
    with pytest.raises(ValueError, match="Swap them"):
        dk.tl.replicate(second, "x", discovery=first, key="scan", reference=1)
    second.var_names = "other" + second.var_names
    with pytest.raises(ValueError, match="only probe ids can be matched"):
        dk.tl.replicate(second, "x", discovery=first, key="scan")


@pytest.mark.parametrize("place", range(3))
def test_the_cohort_with_the_other_sign_is_the_one_that_is_named(cohorts, place):
    tables = summarise(cohorts)
    name = list(tables)[place]
    tables[name] = plain(tables[name], "n").assign(estimate=lambda table: -table["estimate"])
    with pytest.raises(ValueError, match=f"effects of '{name}' are the opposite"):
        dk.tl.meta(tables)


def test_a_factor_that_makes_it_worse_is_pointed_out(cohorts, caplog):
    dk.tl.meta(summarise(cohorts), rescale={"b": 144})
    assert "Even after rescaling" in caplog.text


def test_tests_against_a_threshold_are_not_combined(cohorts):
    for cohort in cohorts.values():
        dk.tl.ewas(cohort, "x", min_delta=0.05, inference="published")
    with pytest.raises(ValueError, match="without min_delta"):
        dk.tl.meta(cohorts)
