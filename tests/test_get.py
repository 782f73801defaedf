"""Coordinates and result tables."""

import numpy as np
import pandas as pd
import pyranges1 as pr
import pytest
from helpers import result

import dmrkit as dk


def test_ranges_work_in_pyranges(golden):
    ranges = dk.get.ranges(golden)
    assert ranges[["Start", "End", "probe_id"]].iloc[0].tolist() == [99, 100, "cg001"]
    gene = pr.PyRanges({"Chromosome": ["chr1"], "Start": [100], "End": [300]})
    assert ranges.join_overlaps(gene)["probe_id"].tolist() == ["cg002", "cg003"]


@pytest.mark.parametrize(
    ("region", "n_cpgs"),
    [
        ("chr1:100-300", 3),
        ("1:101-299", 1),
        ("chr1:1,000", 1),
        ("chr1", 120),
        (pr.PyRanges({"Chromosome": ["1"], "Start": [100], "End": [300], "Strand": ["-"]}), 2),
    ],
)
def test_text_is_one_based_and_ranges_are_half_open(golden, region, n_cpgs):
    assert result(golden, "rda", "group", region=region)["n_cpgs"].item() == n_cpgs


@pytest.mark.parametrize(
    ("region", "match"),
    [("chr9:1-100", "build hg19, on the chromosomes 'chr1'"), ("chr1:9-5", "ends before"), ("chr1:1kb", "Cannot read")],
)
def test_bad_regions(golden, region, match):
    with pytest.raises(ValueError, match=match):
        dk.tl.rda_region(golden, "group", region=region)


def test_regions_are_sorted_filtered_and_agree_with_their_probes(study):
    dk.tl.gbdmr(study, "group")
    hits, stored = dk.get.regions(study, "gbdmr", alpha=0.05, min_cpgs=2), study.uns["gbdmr"]["regions"]
    assert isinstance(hits, pr.PyRanges)
    assert hits["pvalue"].is_monotonic_increasing
    assert set(hits.index) == set(stored.query("padj < 0.05 and n_cpgs > 1").index) != set()
    best = hits.iloc[0]
    members = dk.get.probes(study, "gbdmr", region=hits.index[0])
    assert (len(members), members["Start"].min(), members["End"].max()) == tuple(best[["n_cpgs", "Start", "End"]])
    assert np.array_equal(pd.unique(members["padj"]), [best["padj"]])


def test_results_follow_slicing(study):
    dk.tl.dmrff(study, "group")
    best = dk.get.regions(study, "dmrff").index[0]
    whole, reverse = (dk.get.probes(each, "dmrff", region=best).index for each in (study, study[:, ::-1]))
    assert whole.equals(reverse[::-1])


def test_unknown_key_lists_the_results(study):
    dk.tl.ewas(study, "group")
    with pytest.raises(KeyError, match="stored results are 'ewas'"):
        dk.get.regions(study, "gbdmr")
