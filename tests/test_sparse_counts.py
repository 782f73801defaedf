"""Single cells in sparse matrices give what dense ones give."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmrkit as dk

N_CELLS = 16


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Write cells that have reads at a seventh of the sites. Odd ones have lost the methylation of 100 sites."""
    folder, rng = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    site = np.arange(3000)
    for cell in range(N_CELLS):
        depth = rng.poisson(1.3, len(site)) * (rng.random(len(site)) < 0.2)
        methylated = rng.binomial(depth, np.where((site // 100 == 7) & (cell % 2 == 1), 0.05, 0.8))
        at = 40 * (site % 1500) + 10
        rows = {"chr": 1 + site // 1500, "start": at, "end": at, "percent": 100 * methylated / depth.clip(1)}
        table = pd.DataFrame(rows | {"m": methylated, "u": depth - methylated})[depth > 0]
        table.to_csv(folder / f"c{cell:02}.cov", sep="\t", header=False, index=False)
    return sorted(folder.iterdir())


def both(files, **options):
    studies = [dk.io.read_bisulfite(files, genome="mm10", sparse=own, **options) for own in (True, False)]
    for study in studies:
        study.obs["odd"] = np.arange(N_CELLS) % 2 == 1
    return studies


def assert_same_counts(held, full):
    pd.testing.assert_frame_equal(held.var, full.var)
    for name in filter(None, full.layers):
        assert_allclose(sparse.csr_array(held.layers[name]).toarray(), full.layers[name], atol=1e-7)
    values = held.X.toarray() if sparse.issparse(held.X) else held.X
    assert_array_equal(np.where(full.layers["coverage"] > 0, values, np.nan), full.X)


@pytest.mark.parametrize("options", [{}, {"min_depth": 2}, {"min_samples": 3}])
def test_reading_and_summing(files, options):
    held, full = both(files, **options)
    assert held.X.nnz == np.count_nonzero(full.layers["coverage"])
    assert_same_counts(held, full)
    overlapping = ["1:1-9,000", "1:5,000-20,000", "2"]
    for how in ({"tiles": 1000, "min_samples": 12}, {"by": "odd"}, {"region": overlapping}):
        summed = dk.pp.aggregate(held, **how)
        assert sparse.issparse(summed.X) == ("by" not in how)
        assert_same_counts(summed, dk.pp.aggregate(full, **how))


def test_tools_give_the_same_after_saving(files, tmp_path):
    held, full = both(files)
    held.write_h5ad(tmp_path / "cells.h5ad")
    held = ad.read_h5ad(tmp_path / "cells.h5ad")
    for study in (held, full):
        dk.pp.qc_metrics(study)
        dk.tl.scan(study, "odd", n_perms=99)
    pd.testing.assert_frame_equal(held.obs, full.obs)
    pd.testing.assert_frame_equal(held.uns["scan"]["regions"], full.uns["scan"]["regions"])
    assert dk.get.regions(held, "scan")["delta_beta"].iloc[0] == pytest.approx(-0.75, abs=0.1)


def test_a_store_has_the_missing_values(files, tmp_path):
    held, full = both(files)
    dk.io.write_zarr(held[:, ::-1], tmp_path / "cells.zarr")
    assert_array_equal(ad.read_zarr(tmp_path / "cells.zarr").X, full.X)


def test_the_default_filters_are_relative_to_the_study(files):
    held, full = both(files)
    n_cells = np.count_nonzero(full.layers["coverage"], axis=0)
    for _ in range(2):
        dk.pp.filter_probes(held)
        dk.pp.filter_samples(held)
        assert held.shape == (N_CELLS, np.sum(n_cells >= n_cells.mean() / 2))
