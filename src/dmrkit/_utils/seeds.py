"""The ``rng`` argument."""

import numpy as np

from dmrkit._utils.checks import check_count

type Seed = int | np.random.Generator | None


def as_seed(rng: Seed) -> int:
    """Return an integer that can be stored and gives the same result again."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    check_count("rng", rng, 0)
    return int(rng)
