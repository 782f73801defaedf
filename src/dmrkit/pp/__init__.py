"""Preprocessing: coordinates, checks, normalisation, filters and confounders. Each changes the object, or a copy."""

from dmrkit.pp._add_coordinates import add_coordinates
from dmrkit.pp._aggregate import aggregate
from dmrkit.pp._checks.check_samples import check_samples
from dmrkit.pp._collapse_replicates import collapse_replicates
from dmrkit.pp._confounders.cell_fractions import cell_fractions
from dmrkit.pp._confounders.sva import sva
from dmrkit.pp._control_pcs import control_pcs
from dmrkit.pp._correct_type2 import correct_type2
from dmrkit.pp._filter_probes import filter_probes
from dmrkit.pp._filter_samples import filter_samples
from dmrkit.pp._m_values import m_values
from dmrkit.pp._normalize import normalize
from dmrkit.pp._pca import pca
from dmrkit.pp._qc_metrics import qc_metrics
from dmrkit.pp._score import score
from dmrkit.pp._trim_outliers import trim_outliers

__all__ = [
    "add_coordinates",
    "aggregate",
    "cell_fractions",
    "check_samples",
    "collapse_replicates",
    "control_pcs",
    "correct_type2",
    "filter_probes",
    "filter_samples",
    "m_values",
    "normalize",
    "pca",
    "qc_metrics",
    "score",
    "sva",
    "trim_outliers",
]
