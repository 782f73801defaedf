"""Tools: each computes a result and stores it in ``varm`` and ``uns``."""

from dmrkit._methods.biology.annotate import annotate
from dmrkit._methods.biology.enrich import enrich
from dmrkit._methods.biology.eqtm import eqtm
from dmrkit._methods.cohorts.meta import dmrff_meta
from dmrkit._methods.cohorts.summary import dmrff_summary
from dmrkit._methods.ewas import ewas
from dmrkit._methods.rda_region import rda_region
from dmrkit._methods.shared.blocks import segment_blocks
from dmrkit.tl._bumps import blockfinder, bumphunter
from dmrkit.tl._combp import combp
from dmrkit.tl._dmrcate import dmrcate
from dmrkit.tl._dmrff import dmrff
from dmrkit.tl._gbdmr import gbdmr
from dmrkit.tl._given import globalp, region_mean
from dmrkit.tl._null_check import null_check
from dmrkit.tl._rda_scan import rda_scan
from dmrkit.tl._scan import scan
from dmrkit.tl._seqlm import seqlm
from dmrkit.tl._variance import diff_variance

__all__ = [
    "annotate",
    "blockfinder",
    "bumphunter",
    "combp",
    "diff_variance",
    "dmrcate",
    "dmrff",
    "dmrff_meta",
    "dmrff_summary",
    "enrich",
    "eqtm",
    "ewas",
    "gbdmr",
    "globalp",
    "null_check",
    "rda_region",
    "rda_scan",
    "region_mean",
    "scan",
    "segment_blocks",
    "seqlm",
]
