"""The probes' coordinates."""

import pandas as pd

from dmrkit._core.container import Data, modality, placed_var
from dmrkit._genome.coordinates import Genome
from dmrkit._genome.ranges import PyRanges
from dmrkit.get._tables import on_build


def ranges(data: Data, *, mod: str | None = None) -> PyRanges:
    """Return the probes that have coordinates as a PyRanges, in the order of ``var``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    ``Chromosome``, ``Start``, ``End``, ``probe_id`` and the other columns of ``var``. The index is each probe's
    position in ``var``.

    Examples
    --------
    >>> probes = dk.get.ranges(dk.datasets.simulate(20, 600, n_regions=3))
    >>> probes.columns.tolist()
    ['Chromosome', 'Start', 'End', 'probe_id', 'effect', 'genome']
    >>> len(probes[probes["Chromosome"] == "chr2"])
    100
    """
    adata = modality(data, mod)
    var = placed_var(adata)
    genome = Genome.of(var)
    located = {"Chromosome": genome.chromosome, "Start": genome.start, "End": genome.end}
    located["probe_id"] = var.index[genome.columns]
    others = var.drop(columns=list(located), errors="ignore").reset_index(drop=True)
    return on_build(pd.DataFrame(located, index=genome.columns).sort_index().join(others), adata)
