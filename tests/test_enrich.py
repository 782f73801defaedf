"""Gene set tests, against exact urns, missMethyl, and hits that mean nothing."""

import gzip

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from test_annotate import with_regions
from test_downloads import server  # noqa: F401 (a fixture)

import dmrkit as dk
from dmrkit.io._annotation import gene_sets
from dmrkit.tl._biology.wallenius import log_upper_tail


def array(genes, spacing=5000):
    """Return probes without samples, with these genes."""
    end = spacing * np.arange(1, len(genes) + 1)
    var = pd.DataFrame({"Chromosome": "chr1", "Start": end - 1, "End": end, "gene": list(genes)})
    return ad.AnnData(var=var.rename(index="cg{:05}".format))


def uneven():
    """Return 200 genes of 1 to 23 probes, of which every seventh lies in the next gene too; hits; and gene sets."""
    owner = np.repeat(np.arange(200), 1 + np.arange(200) * 7 % 23)
    study = array([f"G{g:03};G{(g + 1) % 200:03}" if i % 7 == 0 else f"G{g:03}" for i, g in enumerate(owner)])
    index = np.arange(study.n_vars)
    hits = study.var_names[(index % 41 == 0) | ((owner < 15) & (index % 3 == 0))]
    members = {"first": range(20), "large": range(3, 200, 23), "small": range(0, 200, 23), "half": range(0, 200, 2)}
    return study, hits, {name: [f"G{g:03}" for g in genes] for name, genes in members.items()}


def terms(study, *args, **kwargs):
    dk.tl.enrich(study, *args, **kwargs)
    return study.uns["enrich"]["terms"]


@pytest.mark.parametrize(("red", "white", "n", "odds"), [(3, 4, 5, 0.3), (40, 900, 60, 2.5), (300, 20, 100, 0.1)])
def test_tail_is_that_of_drawing_ball_by_ball(red, white, n, odds):
    mass, x = np.eye(red + 1)[0], np.arange(red + 1.0)
    for drawn in range(n):
        weight = odds * (red - x)
        moved = mass * weight / np.maximum(weight + np.maximum(white - (drawn - x), 0), 1e-300)
        mass += np.r_[0, moved[:-1]] - moved
    possible = x[: min(red, n) + 1]
    found = log_upper_tail(possible, *np.outer([red, white], np.ones(len(possible))), n, np.full(len(possible), odds))
    assert_allclose(np.exp(found), mass[::-1].cumsum()[::-1][: len(possible)], rtol=1e-6)


def test_tail_stays_finite_beyond_underflow():
    found = log_upper_tail(*np.array([[480.0], [500], [19_500]]), 1000, np.ones(1))
    assert_allclose(found, stats.hypergeom.logsf(479, 20_000, 500, 1000), rtol=1e-5)


def test_published_is_missmethyl():
    study, hits, sets = uneven()
    table = terms(study, hits=hits, gene_sets=sets, inference="published").loc[list(sets)]
    # From missMethyl's gsameth (commit bef6e88) with BiasedUrn; the second without prior.prob.
    assert list(table["observed"]) == [15, 5, 0, 30]
    assert_allclose(table["pvalue"], [0.0007013976, 0.6234853, 1, 0.9964407], rtol=1e-5)
    assert_allclose(table["pvalue_uncorrected"], [1.25011e-05, 0.01917806, 0.9896238, 0.904087], rtol=1e-5)
    assert_allclose(table["padj"], stats.false_discovery_control(table["pvalue"]))


def test_by_default_genes_are_drawn_from_an_urn_with_the_odds_that_their_sizes_give():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 150)
    study = array(np.repeat([f"G{gene}" for gene in range(150)], sizes))
    is_hit = (rng.random(150) < sizes / 25) | (np.arange(150) < 8)
    members = np.array([np.arange(150) < 20, sizes > 8, sizes < 3])
    sets = {f"set{number}": [f"G{gene}" for gene in np.flatnonzero(own)] for number, own in enumerate(members)}
    found = terms(study, hits=study.var_names[(sizes.cumsum() - 1)[is_hit]], gene_sets=sets).sort_index()

    rates, counts = np.bincount(sizes, is_hit)[1:] / np.bincount(sizes)[1:], np.bincount(sizes)[1:]
    chance = optimize.isotonic_regression(rates, weights=counts).x[sizes - 1]
    for own, row in zip(members, found.itertuples(), strict=True):
        odds = np.log(1 - chance[own].mean()) / np.log(1 - chance[~own].mean())
        p = stats.nchypergeom_wallenius.sf(is_hit[own].sum() - 1, 150, own.sum(), is_hit.sum(), odds)
        assert_allclose([row.observed, row.expected, row.pvalue], [is_hit[own].sum(), chance[own].sum(), p], rtol=1e-5)


def test_genes_with_many_probes_are_not_enriched_by_chance():
    sizes, rng = np.repeat([2, 8, 30, 120], [400, 300, 100, 30]), np.random.default_rng(0)
    study = array(np.repeat([f"G{g}" for g in range(len(sizes))], sizes))
    sets = {"long": [f"G{g}" for g in range(800, 830)], "planted": [f"G{g}" for g in range(20)]}
    hits = [*rng.choice(study.var_names, 150, replace=False), *study.var_names[:20:2]]
    table = terms(study, hits=hits, gene_sets=sets)
    assert table.loc["long", "pvalue_uncorrected"] < 1e-10
    assert table.loc["long", "pvalue"] > 0.2
    assert table.index[0] == "planted"
    assert table.loc["planted", "padj"] < 1e-6
    assert set(table.loc["planted", "genes"].split(";")) >= {f"G{g}" for g in range(10)}


def test_one_region_over_a_gene_cluster_counts_once():
    names = [f"G{g}" for g in range(500)]
    study, sets = array(names), {"cluster": names[:12]}
    region = pd.DataFrame({"Chromosome": ["1"], "Start": [0], "End": [60_000]})
    assert terms(study, hits=region, gene_sets=sets, inference="published").loc["cluster", "pvalue"] < 1e-3
    found = terms(study, hits=region, gene_sets=sets).loc["cluster"]
    assert (found["n_hit_genes"], found["observed"]) == (12, pytest.approx(1))
    assert found["pvalue"] == pytest.approx(12 / 500)
    close = array(names, spacing=100)
    assert terms(close, hits=close.var_names[:12], gene_sets=sets).loc["cluster", "observed"] == pytest.approx(1)


def test_background_is_what_was_tested():
    study, sets = array("AABBCCDDEE"), {"set": list("ABE")}
    p = np.array([1e-9, 0.5, 1e-9, 0.5, 0.5, 0.5, 0.5, 0.5, np.nan, np.nan])
    study.varm["ewas"] = pd.DataFrame({"pvalue": p, "padj": p, "estimate": [1, 1, *[-1] * 8]}, index=study.var_names)
    study.var["gene_group"] = ["Body", "TSS200", "TSS200", *["Body"] * 7]
    found = terms(study, "ewas", gene_sets=sets).loc["set"]
    assert (found["n_genes"], found["genes"], found["pvalue"]) == (2, "A;B", pytest.approx(1 / 6))
    assert terms(study, "ewas", gene_sets=sets, direction="hyper").loc["set", "genes"] == "A"
    assert terms(study, "ewas", gene_sets=sets, parts="TSS200").loc["set", "genes"] == "B"
    assert terms(study, "ewas", gene_sets=sets, alpha=1e-20).loc["set", "pvalue"] == 1

    given = with_regions(array("ABCDEFGH"), "members")
    given.uns["given"]["regions"]["padj"] = [0.5, 0.01]
    found = terms(given, "given", gene_sets={"set": list("ABCDEFGH")}).loc["set"]
    assert (found["n_genes"], found["genes"]) == (3, "G;H")


def test_gmt_files_and_numbered_genes(tmp_path, server, monkeypatch):  # noqa: F811
    study, text = array("ABCD"), "\ufeffs1\tFirst set\t1\t2\t2\t\r\n\r\ns2\thttp://a.link\t3,1.0\t4\n"
    study.var["entrez_id"] = [1.0, 2.0, np.nan, 4.0]
    (path := tmp_path / "sets.gmt.gz").write_bytes(gzip.compress(text.encode()))
    server.files["/2023.2.Hs/c2.cp.kegg_legacy.v2023.2.Hs.symbols.gmt"] = (text.encode(), None)
    monkeypatch.setattr(gene_sets, "MSIGDB", server.url)
    for source in (path, "KEGG"):
        table = terms(study, hits=["cg00000"], gene_sets=source, gene_column="entrez_id")
        assert table[["name", "n_genes", "genes"]].to_numpy().tolist() == [["First set", 2, "1"], ["s2", 1, ""]]


def test_a_mouse_study_gets_the_mouses_gene_sets(server, monkeypatch):  # noqa: F811
    study = array("ABCD")
    study.uns["dmrkit"] = {"genome": "mm39"}
    server.files["/2023.2.Mm/m5.go.bp.v2023.2.Mm.symbols.gmt"] = (b"mouse\tna\tA\tB\n", None)
    monkeypatch.setattr(gene_sets, "MSIGDB", server.url)
    assert list(terms(study, hits=["cg00000"], gene_sets="go").index) == ["mouse"]
    with pytest.raises(ValueError, match="human genes only"):
        terms(study, hits=["cg00000"], gene_sets="kegg")


def test_bad_input_names_its_cause(tmp_path):
    study = array("ABCD")
    (commas := tmp_path / "commas.gmt").write_text("s1,name,A,B\n")
    for arguments, message in (
        ({"gene_sets": {"s": [7157, 672]}}, "Only 0 of the 4 genes .* the 2 of the 1 gene sets.*'A'.*'7157'"),
        ({"hits": ["cg00000", "TP53"]}, "1 of the 2 hits are not among the 4 probes: 'TP53'"),
        ({"hits": None}, "Give the key of a result"),
        ({"gene_sets": commas}, "Line 1 of .* separated by tabs"),
        ({"gene_sets": {"s": "AB"}}, "list of genes"),
        ({"min_genes": 3}, "they have 2 to 2 tested genes"),
        ({"gene_column": "symbol"}, "no column 'symbol'"),
        ({"parts": "TSS200"}, "None of the 4 tested probes has a gene in 'TSS200'"),
        ({"direction": "hyper"}, "do not apply to hits="),
    ):
        with pytest.raises((ValueError, KeyError, TypeError), match=message):
            dk.tl.enrich(study, **{"hits": ["cg00000"], "gene_sets": {"s": ["A", "B"]}} | arguments)
    assert not study.uns
