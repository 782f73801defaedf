"""Real studies, and what the R tools return for them. They are not part of the project, so these tests may skip."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_storage import assert_equal, pixels, reopened

import dmrkit as dk

SHARED = Path(__file__).parents[3] / "shared"
pytestmark = pytest.mark.skipif(not (SHARED / "reference").is_dir(), reason="the real studies are not in ../shared")

STUDIES = {
    "blood_chr1": ("hg19", "age_group", ["sex"], "chr1:900,000-1,000,000"),
    "breast_chr1": ("hg38", "er", ["age"], "chr1:1-3,000,000"),
    "colon_chr21": ("hg38", "sample_type", ["sex"], "chr21:30,000,000-33,000,000"),
    "tissue_chr17_18": ("hg19", "tissue", [], "chr17:37,700,000-38,000,000"),
}


def assert_survives(study, path):
    """Check that every stored value and every pixel of the plots is the same after writing and reading."""
    data = reopened(study, path)
    adata = data["meth"] if path.suffix == ".h5mu" else data
    assert_equal(dict(study.uns), dict(adata.uns))
    assert_equal(dict(study.varm), dict(adata.varm))
    assert_equal(pd.DataFrame(dk.get.regions(study, "gbdmr")), pd.DataFrame(dk.get.regions(data, "gbdmr")))
    for plot, key in ((dk.pl.manhattan, "gbdmr"), (dk.pl.manhattan, "dmrff"), (dk.pl.rda_biplot, "rda")):
        assert np.array_equal(pixels(plot, study, key), pixels(plot, data, key))


@cache
def _read(name):
    folder = SHARED / "data" / name
    tables = {"samples": folder / "samples.tsv", "probes": folder / "probes.tsv.gz"}
    return dk.io.read_betas(folder / "betas.tsv.gz", **tables, genome=STUDIES[name][0])


def analysed(name, tool, **arguments):
    _, variable, covariates, _ = STUDIES[name]
    return tool(_read(name), variable, covariates=covariates, **{"inference": "published"} | arguments, copy=True)


def reference(name, file):
    return pd.read_csv(SHARED / "reference" / name / file, sep="\t")


@pytest.mark.parametrize("name", STUDIES)
def test_first_analysis_runs_and_survives_storage(name, tmp_path):
    study, (_, variable, covariates, region) = _read(name).copy(), STUDIES[name]
    dk.tl.segment_blocks(study)
    dk.tl.gbdmr(study, variable, covariates=covariates)
    dk.tl.dmrff(study, variable, covariates=covariates)
    dk.tl.rda_region(study, variable, region=region, covariates=covariates)
    assert len(dk.get.regions(study, "gbdmr", alpha=0.05)) > 0
    for suffix in ("h5ad", "zarr", "h5mu"):
        assert_survives(study, tmp_path / f"study.{suffix}")


def test_gbdmr():
    study, want = _read("blood_chr1").copy(), reference("blood_chr1", "gbdmr.tsv.gz")
    dk.tl.segment_blocks(study, max_gap=None)
    dk.tl.gbdmr(study, "age_group", covariates=["sex"], inference="published")
    got = study.uns["gbdmr"]["regions"]
    assert_array_equal(got["Start"], study.var.loc[want["first_probe"], "Start"])
    assert_array_equal(got["n_cpgs"], want["n_cpgs"])
    assert_allclose(got[["loglik_null", "loglik"]], want[["loglik_null", "loglik"]], rtol=0, atol=1e-6)
    assert_allclose(got["estimate"], want["estimate"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["blood_chr1", "breast_chr1"])
def test_dmrff(name):
    stored, want = analysed(name, dk.tl.dmrff).uns["dmrff"], reference(name, "dmrff.tsv.gz").sort_values("first")
    got = stored["regions"]
    assert_array_equal(got[["Start", "End", "n_cpgs"]], want[["first", "last", "n_cpgs"]] - [1, 0, 0])
    assert_allclose(
        got[["estimate", "se", "statistic", "pvalue", "padj"]],
        want[["estimate", "se", "z", "pvalue", "padj"]],
        rtol=1e-6,
    )
    assert stored["n_tests"] == want["n_tests"].iloc[0]


@pytest.mark.parametrize(
    ("name", "file", "arguments", "suffix"),
    [
        ("blood_chr1", "limma", {}, ""),
        ("breast_chr1", "limma", {}, ""),
        ("tissue_chr17_18", "limma", {}, ""),
        ("breast_chr1", "limma_variants", {"trend": True}, "_trend"),
        ("breast_chr1", "limma_variants", {"robust": True}, "_robust"),
        ("colon_chr21", "limma_blocked", {"subject": "patient"}, ""),
    ],
)
def test_limma(name, file, arguments, suffix):
    want, (_, variable, covariates, _) = reference(name, f"{file}.tsv.gz").set_index("probe_id"), STUDIES[name]
    study = _read(name)[:, want.index].copy()
    dk.tl.ewas(study, variable, covariates=covariates, inference="published", **arguments)
    got = study.varm["ewas"].query("status != 'constant'")
    assert len(got) >= len(want) - 24
    assert_allclose(
        got[["statistic", "pvalue"]],
        want.loc[got.index, [f"t{suffix}", f"pvalue{suffix}"]],
        rtol=1e-6,
        atol=1e-12 * (name == "tissue_chr17_18"),
    )


def test_limma_joint():
    study, want = _read("breast_chr1"), reference("breast_chr1", "limma_variants.tsv.gz")
    study = study[study.obs["her2"].isin(["Equivocal", "Negative", "Positive"]), want["probe_id"]].copy()
    dk.tl.ewas(study, "her2", covariates=["er"], inference="published")
    assert_allclose(study.varm["ewas"][["statistic", "pvalue"]], want[["f_her2", "pvalue_her2"]], rtol=1e-6)


@pytest.mark.parametrize("name", ["blood_chr1", "breast_chr1", "tissue_chr17_18"])
def test_vegan(name):
    for want in reference(name, "rda.tsv").itertuples():
        study = _read(name)
        if "her2" in want.terms:
            study = study[study.obs["her2"].isin(["Negative", "Positive"] + ["Equivocal"] * ("three" in want.case))]
        study, covariates = study.copy(), [] if pd.isna(want.conditioned_on) else [want.conditioned_on]
        region = f"{want.chrom}:{want.first}-{want.last}"
        dk.tl.rda_region(study, want.terms.split(" + "), region=region, covariates=covariates, inference="published")
        got = study.uns["rda"]["regions"].iloc[0].rename({"statistic": "f"})
        for column in ("n_cpgs", "r2", "r2_adj", "f", "df", "df_resid", "total_inertia", "eig1", "resid_eig1"):
            assert got[column] == pytest.approx(getattr(want, column), rel=1e-6), (want.case, column)
        assert got["pvalue"] == pytest.approx(want.pvalue_9999, abs=4 * np.sqrt(2 * want.pvalue_9999 / 9999))


def matched(got, want):
    """Return the regions that both tables have, the reference's columns ending in _r where the names are the same."""
    return got.assign(first=got["Start"] + 1, last=got["End"]).merge(want, on=["first", "last"], suffixes=("", "_r"))


def assert_matches(got, want, ours, theirs):
    both = matched(got, want)
    assert len(got) == len(want) == len(both)
    assert_allclose(both[ours], both[theirs], rtol=1e-6)


@pytest.mark.parametrize(("name", "cutoff"), [("blood_chr1", 0.03), ("breast_chr1", 0.05)])
def test_dmrcate_and_bumphunter(name, cutoff):
    same = ["n_cpgs", "min_smoothed_fdr", "stouffer", "hmfdr", "fisher", "maxdiff"]
    got, want = analysed(name, dk.tl.dmrcate).uns["dmrcate"]["regions"], reference(name, "dmrcate.tsv.gz")
    assert_matches(got, want, [*same, "delta_beta"], [*(f"{column}_r" for column in same), "meandiff"])
    got = analysed(name, dk.tl.bumphunter, cutoff=cutoff, n_perms=1).uns["bumphunter"]["regions"]
    assert_matches(got, reference(name, "bumphunter.tsv.gz"), ["estimate", "area"], ["value", "area_r"])


def test_dmrff_meta():
    study, columns = _read("breast_chr1"), ["n_cpgs", "estimate", "se", "pvalue", "padj"]
    halves = [dk.tl.dmrff_summary(half.copy(), "er", covariates=["age"]) for half in (study[:150], study[150:])]
    got = dk.tl.dmrff_meta(halves, inference="published").uns["dmrff_meta"]["regions"]
    assert_matches(got, reference("breast_chr1", "dmrff_meta.tsv.gz"), columns, [f"{name}_r" for name in columns])


def test_combp():
    want = reference("breast_chr1", "combp.tsv.gz")
    both = matched(analysed("breast_chr1", dk.tl.combp).uns["combp"]["regions"], want)
    assert len(both) == len(want)
    assert_allclose(both[["n_significant", "min_q", "pvalue"]], both[["n_cpgs_r", "min_q_r", "pvalue_r"]], rtol=0.003)
    assert_allclose(*both.query("pvalue > 1e-13")[["padj", "padj_r"]].to_numpy().T, rtol=0.003)


def test_seqlm():
    study, want = _read("tissue_chr17_18"), reference("tissue_chr17_18", "seqlm.tsv.gz")
    study = study[:, study.var["Chromosome"] == "18"].copy()
    dk.tl.seqlm(study, "tissue", inference="published")
    both = matched(study.uns["seqlm"]["regions"], want)
    assert len(both) >= 0.995 * len(want)
    assert_allclose(both["estimate"], both["estimate_r"], atol=0.001)


@pytest.mark.parametrize("key", ["ewas", "dmrff"])
def test_calibration_keeps_most_hits(key):
    hits = {}
    for inference in ("published", "calibrated"):
        study = analysed("breast_chr1", getattr(dk.tl, key), inference=inference, correction="bonferroni")
        hits[inference] = len(dk.get.regions(study, key, alpha=0.05))
    assert hits["calibrated"] >= 0.85 * hits["published"]


def test_twelve_samples_still_give_hits():
    study = analysed("tissue_chr17_18", dk.tl.ewas, inference="calibrated", correction="bonferroni")
    assert (study.varm["ewas"]["padj"] < 0.05).sum() >= 100
