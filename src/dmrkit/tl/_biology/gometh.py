"""Gene sets among the hits, allowing for probes per gene (Maksimovic et al. 2021, doi 10.1186/s13059-021-02388-x)."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from dmrkit._kernels.jit import Floats, Ints
from dmrkit.tl._biology.wallenius import log_upper_tail

_TINY = 1e-12


class Enrichment(NamedTuple):
    """One entry per gene set."""

    observed: Floats
    """Genes with a hit, where those that share one count as fractions."""
    expected: Floats
    log_p: Floats
    pvalue_uncorrected: Floats
    """The hypergeometric tail, which takes every gene to be as likely a hit as any other."""


def _running_chance(has_hit: Floats, n_probes: Floats) -> Floats:
    """Return GOmeth's chance of a hit: a tricube mean over the half of the genes nearest in rank of probes."""
    half, order, chance = len(has_hit) // 4, np.argsort(n_probes, kind="stable"), np.empty(len(has_hit))
    weights = (1 - np.abs(np.linspace(-1, 1, 2 * half + 1) * (2 * half + 1) / (2 * half + 2)) ** 3) ** 3
    total, weight = (np.convolve(values, weights, "same") for values in (has_hit[order], np.ones(len(order))))
    chance[order] = total / weight
    return chance


def _rising_chance(counts: Floats, n_probes: Floats) -> Floats:
    """Return the best fit to the genes' counts that never falls with their number of probes."""
    _, level, sizes = np.unique(n_probes, return_inverse=True, return_counts=True)
    return optimize.isotonic_regression(np.bincount(level, counts) / sizes, weights=sizes).x[level]


def enrichment(sets: sparse.csr_array, probe: Ints, gene: Ints, locus: Ints, *, calibrated: bool) -> Enrichment:
    """Test sets x genes, given the pairs of a tested probe and a gene, and each pair's locus: -1 if it is no hit.

    A probe is shared equally among its genes. If ``calibrated``, so is a whole locus, however many probes it has.
    """
    n_genes, hit = sets.shape[1], locus >= 0
    share = 1 / np.bincount(probe)[probe]
    # Rounding makes genes tie whatever the order of their sums.
    n_probes, weight = np.round(np.bincount(gene, share, n_genes), 9), share[hit]
    if calibrated:
        weight = weight / np.bincount(locus[hit], weight)[locus[hit]]
    counts = np.minimum(np.bincount(gene[hit], weight, n_genes), 1.0)
    has_hit = (counts > 0).astype(float)
    chance = _rising_chance(counts, n_probes) if calibrated else _running_chance(has_hit, n_probes)

    red, observed, expected = sets @ np.ones(n_genes), sets @ counts, sets @ chance
    white = n_genes - red
    means = np.clip([expected / red, (chance.sum() - expected) / np.maximum(white, 1)], _TINY, 1 - _TINY)
    if calibrated:
        # These odds give the urn the expected mean. The ratio of the chances does so only while they are small.
        inside, outside = np.log1p(-means)
        log_p = log_upper_tail(observed, red, white, counts.sum(), inside / outside)
    else:
        observed = np.floor(observed + 1e-9)
        log_p = log_upper_tail(observed, red, white, has_hit.sum(), means[0] / means[1])
    plain = np.exp(log_upper_tail(sets @ has_hit, red, white, has_hit.sum(), np.ones(len(red))))
    return Enrichment(observed, expected, log_p, plain)
