"""Gene sets among the hits, allowing for probes per gene (Maksimovic et al. 2021, doi:10.1186/s13059-021-02388-x).

The genes are balls in an urn, of which those with a hit were drawn. A gene with more probes is more likely to be, so a
set's genes get odds against the others from their numbers of probes, and its count has Wallenius' distribution.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from dmrkit._kernels.jit import Floats, Ints
from dmrkit.tl._biology.wallenius import log_upper_tail

NO_HIT = -1
"""The locus of a probe that is not a hit."""

_SMALLEST_CHANCE = 1e-12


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
    n_genes = len(has_hit)
    width = 2 * (n_genes // 4) + 1
    # The distances stop just short of 1, so that the outermost genes keep some weight.
    distances = np.abs(np.linspace(-1, 1, width) * width / (width + 1))
    tricube = (1 - distances**3) ** 3

    order = np.argsort(n_probes, kind="stable")
    weighted_hits = np.convolve(has_hit[order], tricube, "same")
    total_weights = np.convolve(np.ones(n_genes), tricube, "same")
    chance = np.empty(n_genes)
    chance[order] = weighted_hits / total_weights
    return chance


def _rising_chance(counts: Floats, n_probes: Floats) -> Floats:
    """Return the best fit to the genes' counts that never falls with their number of probes."""
    # Genes with as many probes have to get the same chance, so the isotonic regression is on their means.
    _, level, n_genes = np.unique(n_probes, return_inverse=True, return_counts=True)
    means = np.bincount(level, counts) / n_genes
    return optimize.isotonic_regression(means, weights=n_genes).x[level]


def enrichment(sets: sparse.csr_array, probe: Ints, gene: Ints, locus: Ints, *, calibrated: bool) -> Enrichment:
    """Test sets x genes, given the pairs of a tested ``probe`` and a ``gene``, and the ``locus`` of each pair."""
    n_genes = sets.shape[1]

    # A probe is shared equally among its genes. Rounding makes genes tie whatever the order of their sums.
    share = 1 / np.bincount(probe)[probe]
    n_probes = np.round(np.bincount(gene, share, n_genes), 9)

    # A gene counts as the sum of its shares of hits, up to 1.
    is_hit = locus != NO_HIT
    hit_shares = share[is_hit]
    if calibrated:
        # A locus is one finding, however many probes it has, so its shares add up to 1.
        hit_loci = locus[is_hit]
        hit_shares = hit_shares / np.bincount(hit_loci, hit_shares)[hit_loci]
    counts = np.minimum(np.bincount(gene[is_hit], hit_shares, n_genes), 1.0)
    has_hit = (counts > 0).astype(float)

    # A gene's chance of a hit, given its number of probes, and the mean of that within each set and outside it.
    chance = _rising_chance(counts, n_probes) if calibrated else _running_chance(has_hit, n_probes)
    n_inside = sets @ np.ones(n_genes)
    n_outside = n_genes - n_inside
    expected = sets @ chance
    limits = (_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)
    chance_inside = np.clip(expected / n_inside, *limits)
    chance_outside = np.clip((chance.sum() - expected) / np.maximum(n_outside, 1), *limits)

    observed = sets @ counts
    if calibrated:
        # A ball of weight w is drawn with a chance of about 1 - exp(-w t), so these odds give the urn the expected
        # mean. The ratio of the chances does so only while they are small.
        odds = np.log1p(-chance_inside) / np.log1p(-chance_outside)
        n_drawn = counts.sum()
    else:
        odds = chance_inside / chance_outside
        n_drawn = has_hit.sum()
        observed = np.floor(observed + 1e-9)
    log_p = log_upper_tail(observed, n_inside, n_outside, n_drawn, odds)

    even_odds = np.ones(len(n_inside))
    uncorrected = np.exp(log_upper_tail(sets @ has_hit, n_inside, n_outside, has_hit.sum(), even_odds))
    return Enrichment(observed, expected, log_p, uncorrected)
