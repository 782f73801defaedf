"""Preprocessing: coordinates, checks, normalisation, filters and confounders. Each changes the object, or a copy."""

from dmrkit.pp._checks.samples import check_samples
from dmrkit.pp._confounders.cell_fractions import cell_fractions
from dmrkit.pp._confounders.sva import sva
from dmrkit.pp._coordinates import add_coordinates
from dmrkit.pp._filter import filter_probes, filter_samples
from dmrkit.pp._normalize import control_pcs, normalize
from dmrkit.pp._qc import qc_metrics
from dmrkit.pp._replicates import collapse_replicates
from dmrkit.pp._type2 import correct_type2
from dmrkit.pp._values import m_values, trim_outliers

__all__ = [
    "add_coordinates",
    "cell_fractions",
    "check_samples",
    "collapse_replicates",
    "control_pcs",
    "correct_type2",
    "filter_probes",
    "filter_samples",
    "m_values",
    "normalize",
    "qc_metrics",
    "sva",
    "trim_outliers",
]
