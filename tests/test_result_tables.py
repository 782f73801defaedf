"""Tables of results from other programs: what they are read as, and which may be combined."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk


def ids(n):
    return pd.Index([f"cg{j:07}" for j in range(n)], name="probe")


def regression(seed, n=100, n_probes=1000, effects=0.0, covariate=False):
    """Return lm's table of a cohort, half of which are cases."""
    rng, x = np.random.default_rng(seed), np.arange(n) % 2
    values = rng.normal(size=(n, n_probes)) + np.outer(x, effects)
    design = np.c_[x, np.ones(n), rng.normal(size=(n, int(covariate)))]
    coefficients, squares = np.linalg.lstsq(design, values)[:2]
    df = n - design.shape[1]
    error = np.sqrt(squares / df * np.linalg.inv(design.T @ design)[0, 0])
    t = coefficients[0] / error
    return pd.DataFrame({"beta": coefficients[0], "se": error, "t": t, "p": 2 * stats.t.sf(abs(t), df)}, ids(n_probes))


def read(table, **options):
    return dk.io.read_sumstats(table, **options).varm["ewas"]


def as_metal(path, z, error, *, logs=False):
    p = 2 * stats.norm.sf(np.abs(z))
    last = {"log(P)": [f"{np.log10(one):.2f}" for one in p]} if logs else {"P-value": [f"{one:.4g}" for one in p]}
    table = pd.DataFrame({"MarkerName": ids(len(z)), "Effect": z * error, "StdErr": error, **last})
    table.to_csv(path, sep="\t", index=False, float_format="%.4f")
    return path


@pytest.mark.parametrize("columns", ["beta t p", "beta se p", "beta se t p", "beta se df"])
def test_a_small_cohorts_own_p_values_count(columns):
    small = regression(0, n=6).assign(df=4)
    if "t" in columns.split():
        # As beside a moderated t.
        small["se"] *= np.random.default_rng(0).lognormal(0, 0.3, 1000)
    meta = dk.tl.meta([small[columns.split()], regression(1, n=6)[:500]])
    assert_allclose(meta.varm["meta"]["pvalue"][500:], small["p"][500:], rtol=1e-4)
    own = dk.get.cohorts(meta, "cg0000003")["pvalue"]
    assert_allclose(own[["cohort1", "Fixed effects"]], [small["p"].iloc[3], meta.varm["meta"]["pvalue"].iloc[3]], 1e-4)
    margin = stats.t.isf(0.025, 4) * small["beta"] / small["t"]
    assert_allclose(read(small[columns.split()])["ci_high"], small["beta"] + margin, atol=1e-4)


def test_many_small_cohorts_have_a_normal_null():
    z = dk.tl.meta([regression(seed, n=6, n_probes=20_000) for seed in range(5)]).varm["meta"]["statistic"]
    assert stats.binomtest(int((z.abs() > stats.norm.isf(0.005)).sum()), len(z), 0.01).pvalue > 0.01


def test_moderated_tests_do_not_add_up_at_variable_probes():
    rng, tables = np.random.default_rng(0), []
    variance = 4 / rng.chisquare(4, 20_000)
    for _ in range(4):
        # limma's model, with 4 degrees of freedom in the prior and 4 in the residuals.
        estimate = rng.normal(0, np.sqrt(variance))
        t = estimate / np.sqrt((4 + variance * rng.chisquare(4, 20_000)) / 8)
        tables.append(pd.DataFrame({"logFC": estimate, "t": t, "P.Value": 2 * stats.t.sf(abs(t), 8)}, ids(20_000)))
    meta = dk.tl.meta(tables)
    assert_allclose(meta.uns["meta"]["cohorts"]["df"], 8, rtol=1e-4)
    assert meta.varm["meta"]["statistic"][variance > np.quantile(variance, 0.8)].std() < 1.1
    assert 0.003 < (meta.varm["meta"]["pvalue"] < 0.01).mean() < 0.011


@pytest.mark.parametrize("others", ["se p", "t p", "p"])
@pytest.mark.parametrize("kind", ["odds ratios", "mean betas", "mean M-values"])
def test_what_is_no_effect_is_refused_or_passed_over(kind, others):
    table, rng = regression(0), np.random.default_rng(1)
    wrong = {
        "odds ratios": np.exp(table["beta"]),
        "mean betas": rng.random(1000),
        "mean M-values": rng.normal(0, 3, 1000),
    }
    given = table[others.split()].assign(beta=wrong[kind])
    with pytest.raises(ValueError, match=r"'beta'.* do not agree"):
        read(given)
    assert_allclose(read(given.assign(coef=table["beta"]))["estimate"], table["beta"])


def test_likelihood_ratio_tests_and_underflow():
    table = regression(0, n=30, effects=np.linspace(0, 4, 1000))
    chi2 = 30 * np.log1p(table["t"] ** 2 / 28)
    found = read(table[["beta", "se"]].assign(statistic=chi2, p=stats.chi2.sf(chi2, 1)))
    assert_allclose(found["pvalue"], stats.chi2.sf(chi2, 1))
    assert_allclose(found["statistic"], table["t"])
    table = regression(0, effects=np.linspace(0, 4, 1000))
    for written in (table["p"].where(table["p"] > 1e-16, 0), table["p"].clip(2.2e-16), table["p"].round(3)):
        assert_allclose(read(table.assign(p=written))["neg_log10_p"], -np.log10(table["p"]), rtol=0.02, atol=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_leaves_the_statistics_and_the_regions(tmp_path, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=1000) + 5 * (np.arange(1000) % 200 < 6)
    error = rng.lognormal(np.log(10.0 ** -(3 + seed // 2)), 0.7, 1000)
    places = {
        "probes": pd.DataFrame({"probe": ids(1000), "chr": 1, "pos": 1 + 300 * np.arange(1000)}),
        "genome": "hg19",
    }
    exact = dk.io.read_sumstats(pd.DataFrame({"beta": z * error, "se": error}, ids(1000)), **places)
    path = as_metal(tmp_path / "metal.tbl", z, error, logs=seed % 2)
    rounded = dk.io.read_sumstats(path, **places)
    assert_allclose(rounded.varm["ewas"]["statistic"], z, atol=0.03)
    assert_allclose(rounded.varm["ewas"][["estimate", "se"]], np.c_[z * error, error], atol=1e-4)
    for tool in (dk.tl.combp, dk.tl.dmrcate):
        one, other = (
            tool(each, copy=True).uns[tool.__name__]["regions"][["Start", "End"]] for each in (exact, rounded)
        )
        assert len(one) >= 5
        # log(P) has p to 1%, which can tip one probe at the edge of a region.
        assert_allclose(one, other, atol=300 * (seed % 2))
    meta = dk.tl.meta([path, as_metal(tmp_path / "other.tbl", rng.normal(size=1000), error)]).varm["meta"]
    assert (meta["n_cohorts"] == 2).all()
    assert meta["statistic"][np.arange(1000) % 200 >= 6].std() == pytest.approx(1, abs=0.08)


def test_what_rounding_has_destroyed_is_an_error(tmp_path):
    z = np.random.default_rng(0).normal(size=1000)
    table = pd.read_csv(as_metal(tmp_path / "metal.tbl", z, np.geomspace(1e-6, 1e-4, 1000)), sep="\t")
    with pytest.raises(ValueError, match="0 after rounding"):
        read(table.drop(columns="P-value"))
    with pytest.raises(ValueError, match="lost their signs"):
        dk.tl.meta([table.assign(Effect=table["Effect"] + 0.0), regression(0)])


def test_metals_sample_size_scheme():
    z, n = np.random.default_rng(0).normal(size=(2, 300)).round(3), np.array([100.0, 400.0])
    tables = [
        pd.DataFrame({"MarkerName": ids(300), "Weight": size, "Zscore": own, "P-value": 2 * stats.norm.sf(abs(own))})
        for own, size in zip(z, n, strict=True)
    ]
    assert_allclose(dk.tl.meta(tables).varm["meta"]["statistic"], np.sqrt(n / n.sum()) @ z, atol=1e-6)
    with pytest.raises(ValueError, match=r"'cohort1' has statistics.*SCHEME STDERR"):
        dk.tl.meta([tables[0], regression(0)])


def test_a_cohort_twice_among_cohorts_that_share_strong_effects():
    effects = np.random.default_rng(9).normal(0, 2, 1000)
    tables = {f"c{seed}": regression(seed, effects=effects) for seed in range(4)}
    assert (dk.tl.meta(tables).varm["meta"]["n_cohorts"] == 4).all()
    copies = [
        tables["c2"].sort_values("p")[100:].round(3),
        tables["c2"] * [-0.1, 0.1, -1, 1],
        regression(2, effects=effects, covariate=True),
    ]
    for copy in copies:
        with pytest.raises(ValueError, match="'c2' and 'again' have the same samples"):
            dk.tl.meta(tables | {"again": copy})


def test_hits_alone_and_candidates():
    whole, other = (regression(seed, effects=np.arange(1000) < 30) for seed in (0, 1))
    for hits in (other.query("p < 0.05"), other.nsmallest(5, "p"), other[other["beta"].abs() > 0.3]):
        with pytest.raises(ValueError, match=r"'hits'.*selection.*candidates=True"):
            dk.tl.meta({"whole": whole, "hits": hits})
    assert (dk.tl.meta([whole[:30], other[:30]], candidates=True).varm["meta"]["padj"] < 0.05).all()
    assert dk.tl.meta([whole[10:50], other[10:50]]).n_vars == 40


def test_a_key_has_to_be_in_every_study():
    rng = np.random.default_rng(0)
    studies = [from_m_values(rng.normal(size=(20, 100)), x=np.arange(20) % 2) for _ in range(2)]
    for study in studies:
        dk.tl.ewas(study, "x", inference="published")
    dk.tl.ewas(studies[0], "x", inference="published", key_added="adjusted")
    with pytest.raises(ValueError, match=r"'cohort2'.*no dmrkit result under 'adjusted'"):
        dk.tl.meta(studies, key="adjusted")
    assert (
        dk.tl.meta(
            [studies[0], dk.io.read_sumstats(regression(0, n=20).rename(index=lambda name: name[:2] + name[4:]))],
            key="adjusted",
        ).n_vars
        == 1000
    )


def test_replicate_probes_are_one_piece_of_evidence():
    first, second = regression(0), regression(1)
    doubled = pd.concat([second.add_suffix("_BC11", axis=0), second[:50].add_suffix("_BC12", axis=0)])
    columns = ["estimate", "se", "n_cohorts"]
    assert_allclose(*(dk.tl.meta([first, own]).varm["meta"][columns] for own in (doubled, second)), rtol=1e-5)

    rng = np.random.default_rng(0)
    old, new = (from_m_values(rng.normal(size=(40, 100)), x=np.arange(40) % 2) for _ in range(2))
    with pytest.warns(UserWarning, match="not unique"):
        twice = new[:, np.r_[:100, :20]].copy()
    twice.var_names = [*(new.var_names + "_TC11"), *(new.var_names[:20] + "_TC12")]
    for summarise, combine, key in (
        (dk.tl.cohort_summary, dk.tl.meta, "meta"),
        (dk.tl.dmrff_summary, dk.tl.dmrff_meta, "ewas"),
    ):
        found, expected = (combine([summarise(old, "x"), summarise(own, "x")]).varm[key] for own in (twice, new))
        assert_allclose(found["statistic"], expected["statistic"], atol=0.1)


def test_tests_against_a_threshold_are_not_combined():
    def treated(seed):
        effect = np.random.default_rng(seed).normal(0, 0.6, 500)
        beyond, opposite = (np.abs(effect) - 0.1) / 0.2, (np.abs(effect) + 0.1) / 0.2
        p = stats.t.sf(beyond, 30) + stats.t.sf(opposite, 30)
        columns = {"logFC": effect, "t": np.sign(effect) * beyond.clip(0), "P.Value": p}
        return pd.DataFrame(columns).rename(index="cg{:08}".format)

    with pytest.raises(ValueError, match="topTreat"):
        dk.tl.meta([treated(1), treated(2)])


@pytest.mark.parametrize("fault", ["adjusted", "halved"])
def test_a_contradiction_does_not_pass_for_a_t_of_very_few_samples(fault):
    z = np.random.default_rng(0).normal(size=2000) * np.where(np.arange(2000) % 2, 1, 2)
    p = 2 * stats.norm.sf(np.abs(z))
    table = pd.DataFrame({"beta": z / 100, "se": 0.01, "p": p, "N": 150}).rename(index="cg{:08}".format)
    wrong = table.assign(p=stats.false_discovery_control(p)) if fault == "adjusted" else table.assign(se=0.005)
    dk.io.read_sumstats(table)
    with pytest.raises(ValueError, match="do not agree"):
        dk.io.read_sumstats(wrong)


def test_a_cohort_counts_where_its_effect_is_exactly_zero():
    rng = np.random.default_rng(0)
    error = rng.lognormal(-2, 1, 500)
    tables = [pd.DataFrame({"logFC": rng.normal(0, error)}, ids(500)) for _ in range(2)]
    tables[0].iloc[0], tables[1].iloc[0] = 0, 4 * error[0]
    tables = [own.assign(t=own["logFC"] / error, p=2 * stats.norm.sf(own["logFC"].abs() / error)) for own in tables]
    first = dk.tl.meta(tables).varm["meta"].iloc[0]
    assert first["n_cohorts"] == 2
    assert_allclose(first[["estimate", "se"]].astype(float), [2 * error[0], error[0] / np.sqrt(2)], rtol=0.02)


def test_a_written_table_states_its_scale(tmp_path):
    study = dk.datasets.simulate(80, 300, n_regions=0, large_region=False)
    dk.tl.ewas(first := study[:68].copy(), "group")
    dk.io.write_regions(dk.get.regions(first, "ewas"), path := tmp_path / "first.tsv")
    with pytest.raises(ValueError, match="on the scale"):
        dk.tl.meta([path, dk.tl.cohort_summary(study[68:].copy(), "group")])
    combined = dk.tl.meta([path, dk.tl.cohort_summary(study[68:].copy(), "group", effect="m")])
    assert (combined.varm["meta"]["n_cohorts"] == 2).all()


def test_the_tables_of_two_against_two_are_read_back(tmp_path):
    for seed in range(4):
        study = from_m_values(np.random.default_rng(seed).standard_t(2, (4, 2000)).clip(-9, 9), x=[0, 0, 1, 1])
        dk.tl.ewas(study, "x")
        dk.io.write_regions(dk.get.regions(study, "ewas"), path := tmp_path / f"{seed}.tsv")
        found = dk.io.read_sumstats(path, genome="hg19").varm["ewas"]["pvalue"]
        assert_allclose(found[study.var_names], study.varm["ewas"]["pvalue"], rtol=1e-6)


def test_the_columns_of_dss():
    z = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame({"chr": "chr1", "pos": 10 * np.arange(1, 101), "diff": z / 10, "diff.se": 0.1, "stat": z})
    found = dk.io.read_sumstats(table.assign(pval=2 * stats.norm.sf(np.abs(z))), genome="hg19").varm["ewas"]
    assert_allclose(found[["estimate", "se", "statistic"]], table[["diff", "diff.se", "stat"]])
