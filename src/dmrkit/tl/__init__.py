"""Tools: each computes a result and stores it in ``varm`` and ``uns``."""

from dmrkit.tl._allele_specific import allele_specific
from dmrkit.tl._biology.annotate import annotate
from dmrkit.tl._biology.enrich import enrich
from dmrkit.tl._biology.enrich_regions import enrich_regions
from dmrkit.tl._biology.eqtm import eqtm
from dmrkit.tl._blockfinder import blockfinder
from dmrkit.tl._bumphunter import bumphunter
from dmrkit.tl._cohorts.cohort_summary import cohort_summary
from dmrkit.tl._cohorts.dmrff_meta import dmrff_meta
from dmrkit.tl._cohorts.dmrff_summary import dmrff_summary
from dmrkit.tl._cohorts.meta import meta
from dmrkit.tl._cohorts.replicate import replicate
from dmrkit.tl._combp import combp
from dmrkit.tl._comethdmr import comethdmr
from dmrkit.tl._compare_fractions import compare_fractions
from dmrkit.tl._compare_groups import compare_groups
from dmrkit.tl._diff_variance import diff_variance
from dmrkit.tl._dmrcate import dmrcate
from dmrkit.tl._dmrff import dmrff
from dmrkit.tl._epidemiology.cell_type_effects import cell_type_effects
from dmrkit.tl._epidemiology.cox import cox
from dmrkit.tl._epidemiology.exposures import exposures
from dmrkit.tl._epidemiology.logistic import logistic
from dmrkit.tl._ewas import ewas
from dmrkit.tl._flag_clumps import flag_clumps
from dmrkit.tl._gbdmr import gbdmr
from dmrkit.tl._globalp import globalp
from dmrkit.tl._null_check import null_check
from dmrkit.tl._probe_lasso import probe_lasso
from dmrkit.tl._rda_region import rda_region
from dmrkit.tl._rda_scan import rda_scan
from dmrkit.tl._region_mean import region_mean
from dmrkit.tl._scan import scan
from dmrkit.tl._segment_blocks import segment_blocks
from dmrkit.tl._seqlm import seqlm
from dmrkit.tl._sliding_window import sliding_window

__all__ = [
    "allele_specific",
    "annotate",
    "blockfinder",
    "bumphunter",
    "cell_type_effects",
    "cohort_summary",
    "combp",
    "comethdmr",
    "compare_fractions",
    "compare_groups",
    "cox",
    "diff_variance",
    "dmrcate",
    "dmrff",
    "dmrff_meta",
    "dmrff_summary",
    "enrich",
    "enrich_regions",
    "eqtm",
    "ewas",
    "exposures",
    "flag_clumps",
    "gbdmr",
    "globalp",
    "logistic",
    "meta",
    "null_check",
    "probe_lasso",
    "rda_region",
    "rda_scan",
    "region_mean",
    "replicate",
    "scan",
    "segment_blocks",
    "seqlm",
    "sliding_window",
]
