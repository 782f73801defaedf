"""The loops over an array's intensities and betas, against numpy."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from dmrkit._kernels import signals


def test_betas_are_counted_by_sample_stratum_and_bin():
    rng = np.random.default_rng(0)
    betas, strata = rng.random((200, 3)), rng.integers(-1, 2, (200, 3), np.int8)
    betas[::9] = np.nan
    counts = np.zeros((3, 2, 5), np.int64)
    signals.count_bins(betas, strata, counts)
    for sample, stratum in np.ndindex(3, 2):
        own = betas[strata[:, sample] == stratum, sample]
        assert_array_equal(counts[sample, stratum], np.histogram(own[~np.isnan(own)], 5, (0, 1))[0])


def test_betas_follow_the_curve_of_their_sample_and_stratum():
    rng = np.random.default_rng(0)
    betas, strata = rng.uniform(-0.2, 1.2, (3, 200)), rng.integers(-1, 2, (3, 200), np.int8)
    betas[:, :30] = np.resize([0, 1, np.nan], 30)
    curves, expected = np.sort(rng.uniform(0, 1.2, (3, 2, 7))), betas.copy()
    for sample, stratum in np.ndindex(3, 2):
        own = (strata[sample] == stratum) & (np.abs(betas[sample] - 0.5) <= 0.5)
        expected[sample, own] = np.interp(betas[sample, own], np.linspace(0, 1, 7), curves[sample, stratum]).clip(max=1)
    signals.follow_curves(betas, strata, curves)
    assert_allclose(betas, expected)


def test_a_probe_gets_its_two_signals_the_lesser_p_value_and_the_fewer_beads():
    rng = np.random.default_rng(0)
    means, beads = rng.integers(2**16, size=(2, 50), dtype=np.uint16), rng.integers(256, size=(2, 50), dtype=np.uint8)
    packed = np.empty((2, 50), np.uint32)
    for channel in (0, 1):
        signals.pack(means[channel], beads[channel], channel, packed[channel])
    table, places = rng.random((2, 2**16, 2), np.float32), rng.integers(100, size=(2, 80), dtype=np.uint32)
    found, fewer = np.empty((3, 80), np.float32), np.empty(80, np.uint8)
    signals.look_up(packed.ravel(), tuple(places), table.reshape(-1, 2), found, fewer)
    rows = table[places // 50, means.ravel()[places]]
    assert_array_equal(found, [*rows[..., 0], rows[..., 1].min(axis=0)])
    assert_array_equal(fewer, beads.ravel()[places].min(axis=0))
