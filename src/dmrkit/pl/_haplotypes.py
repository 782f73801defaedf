"""What a plot of a region shows of phased reads, whose haplotypes are named in no common order."""

import numpy as np
import pandas as pd

from dmrkit._core.container import Samples
from dmrkit._core.params import Params
from dmrkit._core.values import Values, read_probes
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import row_means
from dmrkit._regions.scan.haplotypes import Differences, Haplotypes

_LEVELS = pd.Index(["lower", "higher"])


def by_level(samples: Samples, params: Params, region: Ints, shown: Ints) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return which haplotype of each subject is higher over the sites of ``region``, and the effects at ``shown``."""
    haplotypes = Haplotypes.of(samples, str(params["variable"]), str(params["subject"]))
    values = Values(samples.adata, None, None, haplotypes.rows)
    whole = Differences.of(haplotypes, read_probes(values, region), np.array([0, len(region)]))
    second_is_higher = whole.second[0] > whole.first[0]
    codes = np.column_stack([~second_is_higher, second_is_higher]).ravel().astype(np.int8)
    ids = samples.adata.obs_names[haplotypes.rows]
    groups = pd.DataFrame({"Haplotype": pd.Categorical.from_codes(codes, _LEVELS)}, ids)

    each = Differences.of(haplotypes, read_probes(values, shown), np.arange(len(shown) + 1))
    differences = (each.second - each.first) * np.where(second_is_higher, 1, -1)
    return groups, pd.DataFrame({"delta_beta": row_means(differences), "neg_log10_p": each.log_p / -np.log(10)})
