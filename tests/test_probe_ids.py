"""Ids with and without EPIC v2's suffixes name the same probes, wherever users give them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dmrkit as dk
from dmrkit.pp._confounders.technical import control_probes

PLAIN = [f"cg{number:08}" for number in range(30)]
FULL = [f"{PLAIN[0]}_TC22", *(f"{name}_TC21" for name in PLAIN)]


def study_of(ids):
    numbers = np.array([int(name[2:10]) for name in ids])
    probes = pd.DataFrame({"chrom": "chr1", "position": 1 + 5000 * numbers, "gene": [f"G{n}" for n in numbers]}, ids)
    betas = pd.DataFrame(np.random.default_rng(0).uniform(size=(len(ids), 6)), ids, list("abcdef"))
    study = dk.io.read_betas(betas, probes=probes, genome="hg38")
    study.obs["group"] = list("xyxyxy")
    return study


def masked(study, ids):
    return list(dk.pp.filter_probes(study, mask=ids, copy=True).uns["dropped_probes"].index)


def taken_as_hits(study, ids):
    dk.tl.enrich(study, hits=ids, gene_sets={"some": ["G0", "G1"], "others": ["G5"]})
    return list(study.uns["enrich"]["params"]["hits"])


def with_traits(study, ids):
    dk.tl.annotate(study, traits=pd.DataFrame({"probe_id": ids, "trait": "smoking"}))
    return list(study.var_names[study.varm["annotate"]["traits"] == "smoking"])


@pytest.mark.parametrize("named", [masked, taken_as_hits, with_traits])
@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [(FULL, PLAIN[:2], FULL[:3]), (PLAIN, FULL[1:3], PLAIN[:2]), (FULL, FULL[1:3], FULL[1:3])],
)
def test_one_rule(named, own, given, expected):
    assert named(study_of(own), given) == expected


def test_controls_and_collapsed_studies():
    study = study_of(FULL)
    assert list(study.var_names[control_probes(study, PLAIN[:10])]) == FULL[:11]
    dk.pp.collapse_replicates(study)
    assert masked(study, FULL[:1]) == PLAIN[:1]


@pytest.mark.parametrize(("own", "given"), [(FULL[1:], PLAIN), (PLAIN, FULL[1:])])
def test_references_of_cell_types(own, given):
    study = study_of(own)
    profiles = np.random.default_rng(1).uniform(size=(30, 2))
    study.X = np.tile(profiles @ [0.3, 0.7], (6, 1))
    dk.pp.cell_fractions(study, pd.DataFrame(profiles, given, ["T", "B"]))
    assert_allclose(study.obsm["cell_fractions"]["T"], 0.3, atol=1e-6)


def test_plots_of_a_probe():
    study = study_of(FULL)
    dk.tl.ewas(study, "group", inference="published")
    title = dk.pl.probe(study, PLAIN[1]).get_title("left")
    assert title.startswith(FULL[2])
    assert "padj" in title
    assert [tick.get_text() for tick in dk.pl.heatmap(study, "ewas", PLAIN[1]).get_yticklabels()] == [FULL[2]]
    with pytest.raises(ValueError, match=f"replicates '{FULL[0]}', '{FULL[1]}'"):
        dk.pl.probe(study, PLAIN[0])


def test_a_mask_that_matches_nothing():
    study = study_of(PLAIN)
    for mask in (["BRCA1"], ["scaffold_7:1-900"]):
        with pytest.raises(ValueError, match="mask matches nothing"):
            dk.pp.filter_probes(study, mask=mask)
    for _ in range(2):
        dk.pp.filter_probes(study, mask=FULL[:3])
    assert list(study.var_names) == PLAIN[2:]
