"""Read coordinates and stored results as tables."""

from dmrkit.get._tables import probes, ranges, regions

__all__ = ["probes", "ranges", "regions"]
