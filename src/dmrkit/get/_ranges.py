"""The probes' coordinates."""

from dmrkit._core.container import Data, modality
from dmrkit._genome.ranges import PyRanges
from dmrkit.get._tables import probe_ranges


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
    return probe_ranges(modality(data, mod))
