"""Sums over tiles, regions and groups, and the tracks of groups, against pandas."""

import anndata as ad
import numpy as np
import pandas as pd
import pybigtools
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose, assert_array_equal

import dmrkit as dk
from dmrkit._core import chunks
from dmrkit.pl._report import handling


@pytest.fixture
def cells():
    """Sparse counts of 24 cells in no order of sites. Type b is methylated in the first 1,000 bases of chromosome 2."""
    rng = np.random.default_rng(0)
    var = pd.DataFrame({"Chromosome": np.repeat(["2", "10"], 300), "Start": np.tile(np.arange(300) * 50 + 49, 2)})
    var = var.assign(End=var["Start"] + 1).sample(frac=1, random_state=0)
    var.index = var["Chromosome"] + ":" + var["End"].astype(str)
    obs = pd.DataFrame({"type": np.repeat(["a", "b/1"], 12), "donor": np.tile([1, 2, 3], 8), "reads": np.arange(24)})
    obs = obs.assign(sex=obs["donor"].map({1: "f", 2: "m", 3: "f"})).rename(index="cell{}".format)
    depth = rng.poisson(0.4, (24, 600))
    marked = np.outer(obs["type"] == "b/1", (var["Chromosome"] == "2") & (var["End"] <= 1000))
    methylated = rng.binomial(depth, np.where(marked, 0.95, 0.15))
    with np.errstate(invalid="ignore"):
        study = ad.AnnData(methylated / depth, obs, var, layers={"methylated": methylated, "coverage": depth})
    study.var["genome"] = "hg38"
    return study


def assert_sums(found, study, rows, columns):
    """Check both layers, given each old sample's and each old site's new name."""
    for layer in ("methylated", "coverage"):
        expected = study.to_df(layer).groupby(rows).sum().T.groupby(columns).sum().T
        assert set(found.var_names) == set(expected.columns[study.to_df("coverage").sum().groupby(columns).sum() > 0])
        assert_array_equal(found.layers[layer], expected.loc[found.obs_names, found.var_names])
    assert_allclose(found.X, (found.to_df("methylated") / found.to_df("coverage")))


@pytest.mark.parametrize("chunk_probes", [7, 2048])
@pytest.mark.parametrize("by", [(), ["donor", "type"]])
def test_tiles(cells, monkeypatch, chunk_probes, by):
    monkeypatch.setattr(chunks, "CHUNK_PROBES", chunk_probes)
    found = dk.pp.aggregate(cells, tiles=1000, by=by)
    first = (cells.var["End"] - 1) // 1000 * 1000 + 1
    tile = cells.var["Chromosome"] + ":" + first.astype(str) + "-" + (first + 999).astype(str)
    rows = cells.obs["donor"].astype(str) + "_" + cells.obs["type"] if by else cells.obs_names
    assert_sums(found, cells, rows, tile)
    assert found.var.iloc[0].tolist() == ["2", 0, 1000, 20, "hg38"]


def test_groups_keep_the_columns_that_their_cells_share(cells):
    cells.obs.loc["cell0", "type"] = None
    found = dk.pp.aggregate(cells, by=["type", "donor"])
    assert list(found.obs) == ["type", "donor", "sex", "n_summed"]
    assert found.obs["n_summed"].tolist() == [3, 4, 4, 4, 4, 4]
    assert_sums(found, cells, cells.obs["type"] + "_" + cells.obs["donor"].astype(str), cells.var_names)


def test_regions_may_overlap(cells):
    found = dk.pp.aggregate(cells, region=["chr2:1-1,000", "chr2:501-700", "chr2:1-10", "chr10"])
    assert found.var["n_sites"].to_dict() == {"2:1-1000": 20, "2:501-700": 4, "10:1-15000": 300}
    inside = (cells.var["Chromosome"] == "2") & cells.var["End"].between(501, 700)
    assert_array_equal(found.layers["coverage"][:, 1], cells[:, inside].layers["coverage"].sum(axis=1))


def test_a_region_that_is_listed_twice_is_one(cells):
    regions = pd.DataFrame({"Chromosome": "2", "Start": [0, 1000, 0], "End": [900, 1100, 900], "Name": list("abc")})
    found = dk.pp.aggregate(cells, region=regions)
    assert found.var[["name", "n_sites"]].to_numpy().tolist() == [["a;c", 18], ["b", 2]]
    assert_array_equal(found.X, dk.pp.aggregate(cells, region=regions[:2]).X)


def test_tiles_can_be_summed_over_samples_but_not_cut_again(cells):
    tiles = dk.pp.aggregate(cells, tiles=1000)
    in_steps, at_once = dk.pp.aggregate(tiles, by="donor"), dk.pp.aggregate(cells, tiles=1000, by="donor")
    pd.testing.assert_frame_equal(in_steps.var, at_once.var)
    assert_array_equal(in_steps.X, at_once.X)
    assert handling.filters(in_steps, {"samples_used": ["1", "2", "3"]}) == [
        "Reads were summed over tiles of 1,000 bases.",
        "The reads of each donor were summed into one sample.",
        "The analysis had 3 samples and 30 tiles.",
    ]
    with pytest.raises(ValueError, match="already summed over tiles of 1,000 bases"):
        dk.pp.aggregate(tiles, tiles=1500)


def test_a_tile_is_drawn_at_its_middle(cells):
    tiles = dk.pp.aggregate(cells, tiles=1000)
    dk.tl.ewas(tiles, "type", n_perms=19)
    means = dk.pl.region(tiles, "ewas", "chr2:1-3000").axes[0].get_legend_handles_labels()[0]
    assert_allclose(
        np.mean([pd.Series(line.get_xdata()).dropna()[:3] for line in means], axis=0), [500.5, 1500.5, 2500.5]
    )


def test_large_sums_do_not_wrap(cells, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PROBES", 1)
    cells = cells[:, :20].copy()
    cells.layers["coverage"] = np.full(cells.shape, 60_000, np.uint16)
    cells.layers["methylated"] = cells.layers["coverage"] // 2
    cells.X = np.full(cells.shape, 0.5)
    assert dk.pp.aggregate(cells, tiles=10**6).layers["coverage"].sum() == 24 * 20 * 60_000


def test_a_store_gives_the_same_and_the_sums_can_be_saved_and_tested(cells, tmp_path):
    dk.io.write_zarr(cells, tmp_path / "cells.zarr")
    found = dk.pp.aggregate(dk.io.read_zarr(tmp_path / "cells.zarr"), tiles=1000)
    assert_array_equal(found.X, dk.pp.aggregate(cells, tiles=1000).X)
    found.write_h5ad(tmp_path / "tiles.h5ad")
    tiles = ad.read_h5ad(tmp_path / "tiles.h5ad")
    for tool in (dk.tl.ewas, dk.tl.scan):
        tool(tiles, "type", correction="bonferroni", n_perms=199, key_added="found")
        assert dk.get.regions(tiles, "found", alpha=0.05)[["Start", "End"]].to_numpy().tolist() == [[0, 1000]]


def test_the_residuals_separate_the_types(cells):
    tiles = dk.pp.aggregate(cells, tiles=1000)
    methylated, depth = tiles.to_df("methylated"), tiles.to_df("coverage")
    expected = (methylated - depth * methylated.sum() / depth.sum()) / (depth + 1)
    assert_allclose(tiles.layers["residuals"], expected, atol=1e-6)
    first = np.linalg.svd(tiles.layers["residuals"]).U[:, 0]
    assert abs(np.corrcoef(first, cells.obs["type"] == "a")[0, 1]) > 0.85


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({}, "Say what to sum over"),
        ({"tiles": 100, "region": "chr2"}, "not both"),
        ({"tiles": 0}, "tiles"),
        ({"tiles": 100, "min_samples": 25}, "min_samples=25 of the 24"),
    ],
)
def test_refusals(cells, arguments, match):
    with pytest.raises(ValueError, match=match):
        dk.pp.aggregate(cells, **arguments)


def test_an_array_has_no_reads_to_sum():
    with pytest.raises(ValueError, match="no counts of reads"):
        dk.pp.aggregate(from_m_values(np.zeros((4, 5))), tiles=100)


def read_track(path):
    if path.suffix == ".bedGraph":
        assert path.read_text().startswith(f'track type=bedGraph name="{path.stem}"\n')
        table = pd.read_csv(path, sep="\t", skiprows=1, header=None)
    else:
        track = pybigtools.open(str(path))
        table = pd.DataFrame([(name, *row) for name in track.chroms() for row in track.records(name)])
    assert (table[2] == table[1] + 1).all()
    return table.set_axis(table[0].str.removeprefix("chr") + ":" + table[2].astype(str))[3].sort_index()


@pytest.mark.parametrize("file_format", ["bedgraph", "bigwig"])
def test_tracks_have_the_groups_pooled_reads(cells, tmp_path, file_format):
    paths = dk.io.write_tracks(cells, "type", tmp_path / "new", reference="b/1", file_format=file_format)
    assert [path.stem for path in paths] == ["a", "b_1", "a_vs_b_1"]
    methylated, depth = (cells.to_df(name).groupby(cells.obs["type"]).sum() for name in ("methylated", "coverage"))
    a, b = (methylated / depth).to_numpy()
    for path, expected in zip(paths, (a, b, a - b), strict=True):
        expected = pd.Series(expected, cells.var_names).dropna().sort_index()
        found = read_track(path)
        assert found.index.tolist() == expected.index.tolist()
        assert_allclose(found, expected, atol=6e-5)


def test_tracks_of_an_array_average_the_probes_of_one_cpg(tmp_path):
    study = from_m_values(np.random.default_rng(0).normal(size=(4, 3)), group=list("aabb"))
    study.var[["Start", "End"]] = [[10, 11], [10, 11], [30, 31]]
    found = read_track(dk.io.write_tracks(study, "group", tmp_path)[0])
    assert_allclose(found, [study.X[:2, :2].mean(), study.X[:2, 2].mean()], atol=6e-5)


def test_regions_that_overlap_make_no_track(cells, tmp_path):
    regions = dk.pp.aggregate(cells, region=["chr2:1-9,000", "chr2:501-700"])
    with pytest.raises(ValueError, match="2:1-9,000 overlaps 2:501-700"):
        dk.io.write_tracks(regions, "type", tmp_path)


def test_a_group_without_reads_is_named_and_nothing_is_written(cells, tmp_path):
    cells.X[:12] = np.nan
    with pytest.raises(ValueError, match="'a' would be empty"):
        dk.io.write_tracks(cells, "type", tmp_path / "new")
    assert not list(tmp_path.iterdir())
