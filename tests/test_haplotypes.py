"""Phased files, and the regions in which haplotypes differ."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import drawn_counts
from numpy.testing import assert_allclose

import dmrkit as dk

PACBIO = "chr1\t100\t101\t50.0\thap{}\t10\t{}\t{}\t50.0\n"


def phased(n_subjects, seed=0):
    """Return subjects of random phase. All differ at the sites 500 to 519, and the first alone at 1500 to 1519."""
    rng = np.random.default_rng(seed)
    levels = np.full((n_subjects, 2, 2500), 0.5)
    levels[:, :, 500:520] = rng.permuted(np.tile([0.15, 0.85], (n_subjects, 1)), axis=1)[:, :, None]
    levels[0, :, 1500:1520] = [[0.05], [0.95]]
    obs = {"subject": np.repeat([f"P/{i}" for i in range(n_subjects)], 2), "haplotype": ["hap1", "hap2"] * n_subjects}
    return drawn_counts(levels.reshape(-1, 2500), 8, rng, **obs)


def hits_of(study, **options):
    done = dk.tl.allele_specific(study, copy=True, **options)
    return pd.DataFrame(dk.get.regions(done, "allele_specific", alpha=0.05)).sort_values("Start")


@pytest.mark.parametrize("n_subjects", [1, 6])
def test_regions_and_their_columns(n_subjects):
    study = phased(n_subjects)
    dk.tl.allele_specific(study)
    hits = hits_of(study)
    assert_allclose(hits["Start"], study.var["Start"].iloc[[500, 1500]], atol=100)
    assert hits["n_subjects"].tolist() == [n_subjects] * 2
    assert hits["n_allelic"].iloc[0] == n_subjects
    assert hits["n_allelic"].iloc[1] <= 2
    for hit in hits.itertuples():
        betas = study.X[:, study.var["End"].between(hit.Start + 1, hit.End)]
        differences = np.nanmean(betas[1::2] - betas[0::2], axis=1)
        assert hit.delta_beta == pytest.approx(np.abs(differences).mean())
        assert hit.mean_beta_higher - hit.mean_beta_lower == pytest.approx(hit.delta_beta)
        assert_allclose(
            study.uns["allele_specific"]["subjects"].query("region == @hit.Index")["delta_beta"], differences
        )


def test_neither_the_phase_nor_the_order_of_samples_matters():
    study = phased(4)
    turned = study[::-1].copy()
    turned.obs["haplotype"] = ["hap1", "hap2", "hap2", "hap1"] * 2
    pd.testing.assert_frame_equal(hits_of(turned), hits_of(study))


def test_min_delta():
    assert_allclose(hits_of(phased(1), min_delta=0.3)["n_cpgs"], [20, 20], atol=4)
    assert hits_of(phased(1), min_delta=0.9).empty


def test_a_result_is_saved_drawn_and_reported(tmp_path):
    study = phased(4)
    dk.tl.allele_specific(study)
    study.write_h5ad(tmp_path / "study.h5ad")
    again = ad.read_h5ad(tmp_path / "study.h5ad")
    assert_allclose(*(own.uns["allele_specific"]["subjects"]["delta_beta"] for own in (study, again)))
    figure = dk.pl.region(again, "allele_specific")
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()][:2] == ["lower (4)", "higher (4)"]
    dk.pl.report(again, tmp_path / "report.html", n_top=1)
    assert "allele-specific" in (tmp_path / "report.html").read_text()


def test_what_is_not_a_pair_of_haplotypes_is_named():
    with pytest.raises(ValueError, match="'P/1' has 'hap1'"):
        dk.tl.allele_specific(phased(2)[:3].copy())
    study = phased(2)
    study.layers["coverage"][3] = 0
    study.X[3] = np.nan
    with pytest.raises(ValueError, match="no reads in 's0003'"):
        dk.tl.allele_specific(study)


def write(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(PACBIO.format(1 + number % 2, number, 10 - number))
    return [folder / name for name in names]


@pytest.mark.parametrize(
    ("pattern", "subjects"),
    [
        ("{s}.hap{h}.bed", ["HG002", "P_1"]),
        ("{s}_{h}.bed", ["HG002", "P_1"]),
        ("{s}_hp{h}.bedmethyl", ["HG002", "P_1"]),
        ("{s}.wf_mods.{h}.bedmethyl", ["HG002.wf_mods", "P_1.wf_mods"]),
        ("{s}/haplotyped_{h}.bed", ["HG002", "P_1"]),
        ("{s}/{h}.bed", ["HG002", "P_1"]),
        ("{s}/hp{h}.bedmethyl", ["HG002", "P_1"]),
    ],
)
def test_files_are_paired_by_their_names(tmp_path, pattern, subjects):
    files = write(tmp_path, [pattern.format(s=s, h=h) for s in ("HG002", "P_1") for h in (1, 2)])
    unphased = write(tmp_path, ["HG002.combined.bed", "ungrouped.bed"])
    study = dk.io.read_haplotypes([files[1], files[0], *unphased, *files[2:]], genome="hg38")
    assert study.obs["subject"].tolist() == np.repeat(subjects, 2).tolist()
    assert study.obs["haplotype"].tolist() == ["hap1", "hap2"] * 2
    assert study.layers["methylated"][:, 0].tolist() == [0, 1, 2, 3]


def test_the_sample_table_has_a_row_for_each_subject(tmp_path):
    a1, a2, b1, b2 = write(tmp_path, ["w.bed", "x.bed", "y.bed", "z.bed"])
    sheet = pd.DataFrame({"subject": ["B", "A"], "age": [40, 30]})
    study = dk.io.read_haplotypes({"A": (a1, a2), "B": (b1, b2)}, genome="hg38", samples=sheet)
    assert study.obs["age"].tolist() == [30, 30, 40, 40]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["P.hap1.bed", "Q.hap2.bed"], "lacks the file of its other haplotype"),
        (["sample1.bed", "sample2.bed"], "does not end with its haplotype"),
        (["P_11.bed", "P_12.bed"], "does not end with its haplotype"),
        (["P_1.bed", "P.hap1.bed"], "same haplotype"),
    ],
)
def test_files_that_do_not_pair_are_named(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        dk.io.read_haplotypes(write(tmp_path, names), genome="hg38")
