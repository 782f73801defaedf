"""Preprocessing: coordinates, quality control and filters. Each changes the object, or a copy if asked."""

from dmrkit.pp._coordinates import add_coordinates
from dmrkit.pp._filter import filter_probes, filter_samples
from dmrkit.pp._qc import qc_metrics
from dmrkit.pp._replicates import collapse_replicates

__all__ = ["add_coordinates", "collapse_replicates", "filter_probes", "filter_samples", "qc_metrics"]
