"""The mean methylation of groups of samples. In counts, that is a group's methylated reads over all its reads."""

import numpy as np

from dmrkit._core.values import Chunk
from dmrkit._kernels.jit import Floats


def sample_betas(chunk: Chunk) -> tuple[Floats, Floats | None]:
    """Return probes x samples of betas, with no subject's averaged, and their depth if they have one."""
    return chunk.reads or (chunk.unpooled.betas, None)


def group_means(chunk: Chunk, members: Floats) -> Floats:
    """Return probes x groups of mean betas, and in one more column the mean depth."""
    betas, depth = sample_betas(chunk)
    plain_means = betas @ members / members.sum(axis=0)
    means = np.c_[plain_means, np.ones(len(betas))]

    # Where samples count unequally, a missing value has the weight 0, and a proportion that of its depth.
    uneven = np.isnan(means[:, 0]) | (depth is not None)
    weights = np.where(np.isnan(betas[uneven]), 0.0, 1.0 if depth is None else depth)
    with np.errstate(invalid="ignore"):
        weighted_means = np.nan_to_num(betas[uneven]) * weights @ members / (weights @ members)
    means[uneven] = np.c_[weighted_means, weights.mean(axis=1)]
    return means
