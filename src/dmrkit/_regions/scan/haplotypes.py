"""The two haplotypes of each subject: which samples they are, and how they differ over some sites."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._core.container import Samples
from dmrkit._core.values import Chunk
from dmrkit._design.usable import complete_rows, ordered_by_subject
from dmrkit._design.variables import blank_as_missing
from dmrkit._inference import tails
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.read_tables import independent_z
from dmrkit._kernels.runs import run_means
from dmrkit._utils.text import label, listing


class Haplotypes(NamedTuple):
    """The samples of a phased study."""

    rows: Ints
    """Positions in ``obs``: each subject's first haplotype, and then its second."""
    subjects: pd.Index

    @classmethod
    def of(cls, samples: Samples, haplotype: str, subject: str) -> Self:
        """Pair the samples. A subject's haplotypes are in the order of their names."""
        table = pd.concat([blank_as_missing(samples.column(name)) for name in (haplotype, subject)], axis=1)
        rows = complete_rows(table)
        names = table.iloc[:, 0].astype(object).map(label).to_numpy(str)
        rows, subjects = ordered_by_subject(rows[np.argsort(names[rows], kind="stable")], table.iloc[:, 1])

        found = pd.Series(names[rows]).groupby(subjects.to_numpy(), sort=False).agg(list)
        for name, own in found.items():
            if len(own) != 2 or own[0] == own[1]:
                raise ValueError(
                    f"Each subject needs one sample of each of two haplotypes, but {name!r} has {listing(own)} in "
                    f"{haplotype!r}."
                )
        return cls(rows, pd.Index(found.index, dtype="str"))

    @property
    def pairs(self) -> Ints:
        """Subjects x 2 of positions among ``rows``."""
        return np.arange(len(self.rows)).reshape(-1, 2)


class Differences(NamedTuple):
    """Runs x subjects. A subject is NaN in a run that has no site with reads on both of its haplotypes."""

    first: Floats
    second: Floats
    """The haplotypes' mean proportions over those sites."""
    z: Floats
    """Of their difference, if reads are independent."""
    depth: Floats
    """The mean number of reads on a haplotype."""

    @classmethod
    def of(cls, haplotypes: Haplotypes, chunk: Chunk, bounds: Ints) -> Self:
        """Compare the haplotypes over runs of a chunk's sites."""
        assert chunk.reads is not None
        proportions, depth = chunk.reads
        on_both = ~np.isnan(proportions[:, 0::2] + proportions[:, 1::2])
        means = run_means(np.where(on_both.repeat(2, axis=1), proportions, np.nan), bounds)
        depths = run_means(np.where(np.isnan(proportions), 0.0, depth), bounds)
        z = independent_z(proportions, depth, haplotypes.pairs, bounds)
        return cls(means[:, 0::2], means[:, 1::2], z, (depths[:, 0::2] + depths[:, 1::2]) / 2)

    @property
    def log_p(self) -> Floats:
        """Of each run, from the sum of its subjects' squared z."""
        df = np.count_nonzero(~np.isnan(self.z), axis=1).clip(1).astype(float)
        return tails.log_chi2_tail(np.nansum(self.z**2, axis=1), df)
