"""Two matrices of counts give the study that a file for each sample gives."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_count_formats import CPGS, assert_counts
from test_read_betas import seeded

import dmrkit as dk

# Each gives the first columns of a cytosine at a 1-based position, and says where they count from.
PLACES = {
    "colon": (lambda c, p, s: {"site": f"{c}:{p}"}, None),
    "dot": (lambda c, p, s: {"": f"{c}.{p}"}, None),
    "underscore": (lambda c, p, s: {"id": f"{c}_{p}"}, None),
    "columns": (lambda c, p, s: {"chr": c, "pos": p, "strand": "+-"[s]}, None),
    "granges": (lambda c, p, s: {"seqnames": c, "start": p, "end": p, "width": 1, "strand": "*"}, None),
    "bed": (lambda c, p, s: {"chrom": c, "start": p - 1, "end": p}, True),
}


def matrices(samples, place):
    """Return the tables of the methylated reads and of all, with empty cells where there are none."""
    sites = sorted(set().union(*samples))
    tables = []
    for kind in (0, 1):
        rows = [
            place(c, at + s, s) | {f"s{i}": own[c, at][s][kind] for i, own in enumerate(samples) if (c, at) in own}
            for c, at in sites
            for s in (0, 1)
        ]
        table = pd.DataFrame(rows)
        tables.append(table[[*place("", 0, 0), *(f"s{i}" for i in range(len(samples)))]])
    return tables


@pytest.mark.parametrize("name", PLACES)
@settings(seeded, max_examples=5)
@given(samples=st.lists(CPGS, min_size=2, max_size=3))
def test_sites_and_samples_are_joined_by_name(tmp_path, name, samples):
    place, zero_based = PLACES[name]
    methylated, coverage = matrices(samples, place)
    methylated.to_csv(tmp_path / "m.csv", index=False)
    n_first = len(place("", 0, 0))
    coverage = coverage.iloc[::-1, [*range(n_first), *reversed(range(n_first, coverage.shape[1]))]]
    coverage.to_csv(tmp_path / "n.tsv.gz", sep="\t", index=False)
    study = dk.io.read_counts(tmp_path / "m.csv", tmp_path / "n.tsv.gz", genome="hg38", zero_based=zero_based)
    assert_counts(study, samples)


def table(a, b, sites=("chr1:11", "chr1:21")):
    return pd.DataFrame({"a": a, "b": b}, list(sites))


def test_data_frames_in_either_orientation_with_a_sample_table():
    sheet = pd.DataFrame({"sample": ["b", "a"], "group": ["case", "control"]})
    sites = ("chrUn_KI270302v1_11", "chrUn_KI270302v1_21")
    study = dk.io.read_counts(
        table([1, 2], [0, 0], sites), table([4, 2], [5, 0], sites).T, genome="hg38", samples=sheet
    )
    assert study.obs["group"].to_dict() == {"a": "control", "b": "case"}
    assert list(study.var_names) == ["chrUn_KI270302v1:11", "chrUn_KI270302v1:21"]
    assert study.layers["coverage"].tolist() == [[4, 2], [5, 0]]


@pytest.mark.parametrize(
    ("methylated", "match"),
    [
        (table([0.5, 1], [0, 0]), "perhaps a proportion, for 'a' at 'chr1:11'"),
        (table([1, 1], [0, 9]), "more reads than .* for 'b' at 'chr1:21'"),
        (table([1, None], [0, 0]), "has no value, although .* for 'a' at 'chr1:21'"),
        (table([1, 1], [0, 0]).rename(columns={"b": "c"}), "samples 'b', 'c' are in only one"),
        (table([1, 1], [0, 0], ["chr1:11", "chr1:31"]), "sites 'chr1:21', 'chr1:31' are in only one"),
    ],
)
def test_matrices_that_do_not_go_together(methylated, match):
    with pytest.raises(ValueError, match=match):
        dk.io.read_counts(methylated, table([4, 4], [4, 4]), genome="hg38")


@pytest.mark.parametrize(
    ("sites", "zero_based", "match"),
    [
        (["cg00000029", "cg00000108"], None, "Name them by place"),
        (["chr1:10-11", "chr1:20-21"], None, "Say which with zero_based="),
        (["chr1:0-1000", "chr1:1000-2000"], True, "tiles or regions"),
    ],
)
def test_sites_without_a_sure_place(sites, zero_based, match):
    counts = table([1, 2], [3, 4], sites)
    with pytest.raises(ValueError, match=match):
        dk.io.read_counts(counts, counts + 1, genome="hg38", zero_based=zero_based)
