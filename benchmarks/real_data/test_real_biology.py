"""Expression and gene sets on real data. Those are not part of the project, so these tests may skip."""

import mudata as md
import numpy as np
import pandas as pd
import pytest
from helpers import m_values
from numpy.testing import assert_allclose
from test_eqtm import pairs, regress
from test_real_studies import SHARED, _read
from test_storage import assert_equal

import dmrkit as dk

pytestmark = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="the real studies are not in ../shared")
COLON, COVARIATES = SHARED / "data" / "colon_chr21", ["sample_type", "sex"]


@pytest.fixture
def colon():
    tables = {name: COLON / f"{name}.tsv" for name in ("samples", "genes")}
    rna = dk.io.read_expression(COLON / "expression.tsv.gz", **tables, genome="hg38")
    return md.MuData({"meth": _read("colon_chr21").copy(), "rna": rna})


def test_colon_matches_regressions_and_survives(colon, tmp_path):
    table, meth = pairs(colon, covariates=COVARIATES, inference="published"), colon["meth"]
    genes, position = pd.read_csv(COLON / "genes.tsv", sep="\t"), meth.var["End"].dropna().to_numpy(int)[:, None]
    near = (position >= genes["start"].to_numpy() - 250_000) & (position <= genes["end"].to_numpy() + 250_000)
    assert len(table) == near.sum()
    expression = pd.read_csv(COLON / "expression.tsv.gz", sep="\t", index_col=0)[meth.obs_names].T
    m, dummies = pd.DataFrame(m_values(meth), columns=meth.var_names), pd.get_dummies(meth.obs[COVARIATES])
    some = table[::200]
    expected = [regress(expression[g].to_numpy(), m[p], dummies) for p, g in some[["probe_id", "gene_id"]].to_numpy()]
    assert_allclose(some[["estimate", "statistic", "pvalue"]], expected, rtol=1e-8)

    window = {"region": "chr21:30,000,000-33,000,000", "mod": "rna", "n_perms": 999}
    dk.tl.rda_region(colon, "sample_type", **window)
    assert colon["rna"].uns["rda"]["regions"]["pvalue"].item() < 0.05
    colon.copy().write(tmp_path / "colon.h5mu")
    back = md.read_h5mu(tmp_path / "colon.h5mu")
    for name in colon.mod:
        assert_equal(dict(colon[name].uns), dict(back[name].uns))
        assert_equal(dict(colon[name].varm), dict(back[name].varm))
        assert_equal(colon[name].var, back[name].var)
    assert dk.pl.eqtm(back).get_title("left") == dk.pl.eqtm(colon).get_title("left")


def test_shuffled_colon_has_hits_only_as_published(colon):
    rng, alarms = np.random.default_rng(0), {"calibrated": 0, "published": 0}
    for _ in range(6):
        colon["rna"].X = rng.permutation(colon["rna"].X)
        for inference in alarms:
            alarms[inference] += (pairs(colon, covariates=COVARIATES, inference=inference)["padj"] < 0.05).any()
    assert alarms["calibrated"] <= 1
    assert alarms["published"] >= 3


def test_hits_in_chemokines_point_to_chemotaxis():
    study, rng = _read("tissue_chr17_18").copy(), np.random.default_rng(0)
    # The chemokines of chromosome 17.
    genes = {f"CCL{number}" for number in (1, 2, 3, 4, 5, 7, 8, 11, 13, 15, 16, 18, 23)}
    planted = study.var[study.var["gene"].isin(genes)].drop_duplicates("gene").index
    hits = [*planted, *rng.choice(study.var_names, 50)]
    dk.tl.enrich(study, hits=hits, gene_sets=SHARED / "data" / "gene_sets" / "go_bp.gmt.gz")
    best = study.uns["enrich"]["terms"].iloc[0]
    assert best["padj"] < 1e-6
    assert "chemotaxis" in best["name"] or "migration" in best["name"]
