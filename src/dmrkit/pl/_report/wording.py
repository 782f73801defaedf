"""The tools and their settings, in words."""

import re
from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from dmrkit._analysis import registry
from dmrkit._core.container import metadata
from dmrkit._core.depth import is_sequenced
from dmrkit._core.params import Params
from dmrkit._design.terms import as_list

_COVARIATES = {"sva": "surrogate variables", "cell_fractions": "cell fractions", "control_pcs": "control components"}
# By the argument's name. An empty one is told elsewhere.
SETTINGS = {
    "alpha": "the hits of the discovery study at an adjusted p-value below {:g}",
    "bandwidth": "a bandwidth of {:,} bp",
    "cell_types": "",
    "cutoff": "a cutoff of {:g} for the change",
    "discovery": "{} as the contrast of the discovery study",
    "empirical_null": "a correction for bias and inflation by the empirical null",
    "event": "{} as the event",
    "fdr": "a false discovery rate of {:g} for single probes",
    "fractions": "",
    "key": "",
    "kinds": "lassos that depend on each probe's {}",
    "layer": "the values of the layer {!r}",
    "max_cpgs": "at most {:,} CpGs in a region",
    "max_gap": "gaps of at most {:,} bp between neighbouring CpGs",
    "max_lag": "correlations up to a distance of {:,} bp",
    "max_size": "windows of at most {:,} bp",
    "max_width": "a width of at most {:,} bp",
    "min_change": "a change of at least {:g}",
    "min_cpgs": "at least {:,} CpGs in a region",
    "min_delta": "",
    "min_gap": "regions merged if under {:,} bp apart",
    "min_size": "windows of at least {:,} bp",
    "min_width": "a width of at least {:,} bp",
    "mixed_model": "the {} mixed model",
    "model": "a {}-effects model",
    "n_sv": "",
    "open_sea": "the probes that {} marks as open sea",
    "p_cutoff": "candidate CpGs at p < {:g}",
    "per": "effects per {}",
    "predictor": "{} values as the predictor",
    "q_cutoff": "peaks at a false discovery rate of {:g}",
    "r_drop": "CpGs that correlate with the rest by at least {:g}",
    "radius": "a mean lasso radius of {:,} bp",
    "region": "the given regions",
    "resampling": "resampling by {}",
    "rho": "blocks of neighbouring CpGs that correlate above {:g}",
    "robust": "a robust prior for the variances",
    "same_coding": "the same coding as in the discovery study",
    "scaling": "a scaling factor of {:g}",
    "smooth": "loess smoothing",
    "span": "a loess span of {:,} bp",
    "step": "correlations estimated in steps of {:,} bp",
    "summary": "each region's {}",
    "tau2": "the {} estimate of the variance between cohorts",
    "tied": "",
    "trend": "a prior variance that depends on the mean",
    "weights": "samples weighted by {}",
    "window": "a window of {:,} bp",
}


def unit_of(adata: AnnData) -> str:
    """Say what one column of a study is: a probe, a site, or the tile or region that reads were summed over."""
    if summed_over := metadata(adata).get("summed_over"):
        return str(summed_over.split()[0].removesuffix("s"))
    return "site" if is_sequenced(adata) else "probe"


def counted_unit(adata: AnnData) -> str:
    """Say what ``n_cpgs`` counts."""
    return unit_of(adata) if "summed_over" in metadata(adata) else "CpG"


def and_list(items: Sequence[str]) -> str:
    """Join words as a sentence does."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def question_in_words(params: Params) -> str:
    """Return what follows "We tested", from a contrast such as ``er: Positive vs Negative`` or ``per unit of age``."""
    if params["tool"] in ("allele_specific", "eqtm") or params["contrast"] == "summary statistics":
        return str(params["contrast"])
    tested = re.sub(r"^([^:]+): (.+? vs [^,]+)", r"\1 (\2)", str(params["contrast"])).removeprefix("per unit of ")
    measure = "the variability of methylation" if params["tool"] == "diff_variance" else "methylation"
    return f"the association of {measure} with {tested}"


def adjustment(params: Params) -> str:
    """Return the clause on covariates and subjects, if there are any."""
    covariates = [_COVARIATES.get(name, name.removeprefix("~").strip()) for name in as_list(params.get("covariates"))]
    adjusted = f", adjusted for {and_list(covariates)}" if covariates else ""
    return adjusted + (f", comparing {params['comparison']} ({params['subject']})" if params.get("subject") else "")


def _citation(params: Params) -> str:
    if "tile_size" in params:
        return f"dmrkit's scan for blocks, on the reads of the open sea in tiles of {params['tile_size']:,} bases"
    known = registry.tools().get(params["tool"])
    return "the tests that were given" if known is None else known.citation


def method_name(params: Params) -> str:
    """Name a result's method, without its source."""
    return re.sub(r" \([^()]*doi:.*", "", _citation(params))


def method_with_settings(params: Params) -> str:
    """Name a result's method, its source, and how it was set."""
    names = [] if "tile_size" in params else [*registry.tools()[params["tool"]].settings, "layer"]
    if params.get("model") == "fixed":
        names.remove("tau2")
    if params.get("smooth") is False:
        names.remove("span")
    values = {name: params.get(name) for name in names}
    phrases = [
        SETTINGS[name].format(value)
        for name, value in values.items()
        if np.isscalar(value) and value is not False and SETTINGS[name]
    ]
    return _citation(params) + f", with {and_list(phrases)}" * bool(phrases)
