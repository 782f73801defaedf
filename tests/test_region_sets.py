"""The enrichment of hits in sets of regions."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk
from dmrkit.tl._biology.matched_regions import log_upper_tail

N_LOCI = 600


def test_the_tail_is_that_of_a_sum_of_binomials():
    sizes, chances = np.array([30, 5, 60, 4, 3]), np.array([0.02, 0.6, 0.15, 0.0, 1.0])
    observed = np.array([0, 3, 4, 10, 15, 16, 25, 40, 70])
    masses = np.ones(1)
    for size, chance in zip(sizes, chances, strict=True):
        masses = np.convolve(masses, stats.binom.pmf(np.arange(size + 1), size, chance))
    exact = [masses[k:].sum() for k in observed]
    assert_allclose(np.exp(log_upper_tail(observed, sizes, np.tile(chances, (len(observed), 1)))), exact, rtol=0.03)


@pytest.fixture(scope="module")
def study():
    """Return loci of five probes, 50 kb apart. Every second one is dense, and the first 60 dense ones change."""
    locus = np.arange(N_LOCI).repeat(5)
    x = np.arange(24) % 2
    m = np.random.default_rng(0).normal(0, 0.3, (24, len(locus)))
    m[:, (locus % 2 == 0) & (locus < 120)] += 2 * x[:, None]
    made = from_m_values(m, x=x)
    made.var["Start"] = 50_000 * (locus + 1) + np.tile(np.arange(5), N_LOCI) * np.where(locus % 2, 900, 20)
    made.var["End"] = made.var["Start"] + 1
    dk.tl.scan(made, "x")
    dk.tl.ewas(made, "x", correction="bonferroni")
    return made


def at_loci(loci):
    start = 50_000 * (np.asarray(loci) + 1)
    return pd.DataFrame({"Chromosome": "chr1", "Start": start, "End": start + 4000})


@pytest.mark.parametrize("key", ["scan", "ewas"])
def test_density_alone_is_no_enrichment(study, key):
    sets = {"islands": at_loci(range(0, N_LOCI, 2)), "bound": at_loci(range(0, 60, 2)), "far": at_loci([400])}
    done = dk.tl.enrich_regions(study, key, region_sets=sets, alpha=0.01, copy=True)
    terms = done.uns["enrich_regions"]["terms"]
    assert done.uns["enrich_regions"]["params"]["n_loci"] == 60
    assert terms["observed"].to_dict() == {"bound": 30, "islands": 60, "far": 0}
    assert terms.loc["islands", ["fold_enrichment", "pvalue"]].tolist() == [1, 1]
    # A tenth of the dense loci are bound, and the hits count among their own matches.
    assert 6 <= terms.loc["bound", "expected"] < 11
    assert terms.loc["bound", "padj"] < 1e-6
    assert "30 loci" in dk.pl.enrichment(done, "enrich_regions").texts[0].get_text()


def test_a_folder_gives_the_same_as_tables(study, tmp_path):
    table = at_loci(range(0, 60, 2))
    table.assign(Chromosome=1).to_csv(tmp_path / "bound.narrowPeak.gz", sep="\t", header=False, index=False)
    (tmp_path / "README.txt").write_text("no regions")
    found = [dk.tl.enrich_regions(study, "scan", region_sets=own, copy=True) for own in (tmp_path, {"bound": table})]
    pd.testing.assert_frame_equal(*(own.uns["enrich_regions"]["terms"] for own in found))


def test_no_hits_and_other_chromosomes(study):
    done = dk.tl.enrich_regions(study, "scan", region_sets={"a": at_loci([0])}, direction="hypo", copy=True)
    assert done.uns["enrich_regions"]["terms"]["padj"].tolist() == [1]
    with pytest.raises(ValueError, match="No region of 'a' is on a chromosome of the study"):
        dk.tl.enrich_regions(study, "scan", region_sets={"a": at_loci([0]).assign(Chromosome="chr9")})
