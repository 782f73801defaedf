"""Plots of stored results, each of which takes ``ax=``, and the report that gathers them."""

from dmrkit.pl._block_heatmap import block_heatmap
from dmrkit.pl._cell_fractions import cell_fractions
from dmrkit.pl._components import components
from dmrkit.pl._controls import controls
from dmrkit.pl._densities import densities
from dmrkit.pl._enrichment import enrichment
from dmrkit.pl._eqtm import eqtm
from dmrkit.pl._forest import forest
from dmrkit.pl._genomic_context import genomic_context
from dmrkit.pl._heatmap import heatmap
from dmrkit.pl._identity import identity
from dmrkit.pl._manhattan import manhattan
from dmrkit.pl._null_check import null_check
from dmrkit.pl._overlap import overlap
from dmrkit.pl._probe import probe
from dmrkit.pl._qq import qq
from dmrkit.pl._rda_biplot import rda_biplot
from dmrkit.pl._region import region
from dmrkit.pl._report.report import report
from dmrkit.pl._sex import sex
from dmrkit.pl._volcano import volcano

__all__ = [
    "block_heatmap",
    "cell_fractions",
    "components",
    "controls",
    "densities",
    "enrichment",
    "eqtm",
    "forest",
    "genomic_context",
    "heatmap",
    "identity",
    "manhattan",
    "null_check",
    "overlap",
    "probe",
    "qq",
    "rda_biplot",
    "region",
    "report",
    "sex",
    "volcano",
]
