"""Plain calculations and comparisons to check results against."""

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from scipy import linalg, special, stats

import dmrkit as dk


def m_values(study):
    return special.logit(study.X.clip(0.001, 0.999)) / np.log(2)


def correlations(left, right):
    """Return the canonical correlations."""
    return np.cos(linalg.subspace_angles(*(np.asarray(side - side.mean(axis=0)) for side in (left, right))))


def pairs(data, *args, **kwargs):
    dk.tl.eqtm(data, *args, **kwargs)
    return data["meth"].uns["eqtm"]["pairs"]


def regress(y, x, *covariates):
    """Return the slope, t and p-value of x, on the complete samples."""
    design = np.column_stack([x, np.ones(len(x)), *covariates])
    seen = ~np.isnan(y + design.sum(axis=1))
    inverse, df = np.linalg.pinv(design[seen]), seen.sum() - np.linalg.matrix_rank(design[seen])
    slopes = inverse @ y[seen]
    t = slopes[0] / np.sqrt(((y[seen] - design[seen] @ slopes) ** 2).sum() / df * (inverse[0] ** 2).sum())
    return slopes[0], t, 2 * stats.t.sf(abs(t), df)


def reopened(study, path):
    if path.suffix == ".h5mu":
        md.MuData({"meth": study.copy()}).write(path)
        return md.read_h5mu(path)
    getattr(study.copy(), f"write_{path.suffix[1:]}")(path)
    return getattr(ad, f"read_{path.suffix[1:]}")(path)


def assert_equal(before, after):
    if isinstance(before, dict):
        assert before.keys() == after.keys()
        for name in before:
            assert_equal(before[name], after[name])
    elif isinstance(before, pd.DataFrame):
        loose = {
            "check_dtype": False,
            "check_categorical": False,
            "check_index_type": False,
            "check_column_type": False,
        }
        pd.testing.assert_frame_equal(before, after, check_exact=True, **loose)
    else:
        assert_array_equal(np.asarray(before), np.asarray(after))


def pixels(plot, data, key):
    figure = Figure((6, 4), dpi=50)
    plot(data, key, ax=figure.subplots())
    return np.frombuffer(FigureCanvasAgg(figure).print_to_buffer()[0], np.uint8)


def assert_survives(study, path):
    """Check that every stored value and every pixel of the plots is the same after writing and reading."""
    data = reopened(study, path)
    adata = data["meth"] if path.suffix == ".h5mu" else data
    assert_equal(dict(study.uns), dict(adata.uns))
    assert_equal(dict(study.varm), dict(adata.varm))
    assert_equal(pd.DataFrame(dk.get.regions(study, "gbdmr")), pd.DataFrame(dk.get.regions(data, "gbdmr")))
    for plot, key in ((dk.pl.manhattan, "gbdmr"), (dk.pl.manhattan, "dmrff"), (dk.pl.rda_biplot, "rda")):
        assert np.array_equal(pixels(plot, study, key), pixels(plot, data, key))
    return data
