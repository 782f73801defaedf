"""The paragraph that says what was done."""

from collections.abc import Iterable, Mapping
from inspect import signature
from typing import Any

import numpy as np

from dmrkit import pp, tl

CITATIONS = {
    "ewas": ("limma's moderated test of each probe", "Smyth 2004", "10.2202/1544-6115.1027"),
    "diff_variance": ("DiffVar", "Phipson and Oshlack 2014", "10.1186/s13059-014-0465-4"),
    "gbdmr": ("gbdmr", "Wu et al. 2024", "10.1186/s12859-024-05711-y"),
    "dmrff": ("dmrff", "Suderman et al. 2018", "10.1101/508556"),
    "dmrff_meta": ("dmrff's meta-analysis", "Suderman et al. 2018", "10.1101/508556"),
    "rda_region": ("redundancy analysis", "Ruiz-Arenas and González 2017", "10.1186/s12859-017-1986-0"),
    "combp": ("comb-p", "Pedersen et al. 2012", "10.1093/bioinformatics/bts545"),
    "dmrcate": ("DMRcate", "Peters et al. 2015", "10.1186/1756-8935-8-6"),
    "bumphunter": ("bumphunter", "Jaffe et al. 2012", "10.1093/ije/dyr238"),
    "blockfinder": ("minfi's block finder", "Aryee et al. 2014", "10.1093/bioinformatics/btu049"),
    "seqlm": ("seqlm", "Kolde et al. 2016", "10.1093/bioinformatics/btw304"),
    "globalp": ("GlobalP", "Lent et al. 2018", "10.1186/s12863-018-0637-4"),
    "region_mean": ("IMA's region means", "Wang et al. 2012", "10.1093/bioinformatics/bts013"),
    "sva": ("surrogate variable analysis", "Leek and Storey 2008", "10.1073/pnas.0808709105"),
}
_DESCRIPTIONS = {
    "eqtm": "the regression of nearby genes' expression",
    "scan": "dmrkit's scan for small regions",
    "rda_scan": "dmrkit's scan for large regions",
}
_UNSAID = {
    "variable",
    "covariates",
    "subject",
    "group",
    "reference",
    "inference",
    "correction",
    "blocks",
    "n_perms",
    "scale",
    "mod",
    "key_added",
    "rng",
    "n_jobs",
    "copy",
}
_NULLS = {
    "permutations": "{n_arrangements:,} arrangements of the samples (seed {rng})",
    "calibrated tails": "calibrated tails",
    "calibrated": "the cohorts' calibrated tails",
    "autocorrelation": "the fitted autocorrelation",
    "published": "the method as published",
}


def _settings(params: Mapping[str, Any]) -> str:
    function = getattr(tl, params["tool"], None) or getattr(pp, params["tool"], None)
    names = [name for name in (signature(function).parameters if function else ()) if name not in _UNSAID]
    names += ["rho", "max_gap"] * (params["tool"] == "gbdmr")
    return ", ".join(
        f"{name} = {params[name]}" for name in names if np.isscalar(params.get(name)) and params[name] is not False
    )


def _method(params: Mapping[str, Any]) -> str:
    name = str(_DESCRIPTIONS.get(params["tool"], params["tool"]))
    if params["tool"] in CITATIONS:
        name = "{} ({}, doi:{})".format(*CITATIONS[params["tool"]])
    return f"{name} with {settings}" if (settings := _settings(params)) else name


def _design(params: Mapping[str, Any]) -> str:
    adjusted = f", adjusted for {', '.join(params['covariates'])}" if len(params.get("covariates", ())) else ""
    compared = f", comparing {params['comparison']} ({params['subject']})" if params.get("subject") else ""
    return f"We tested {params['contrast']}{adjusted}{compared}."


def paragraph(steps: Iterable[Mapping[str, Any]]) -> list[str]:
    """Describe stored results in order, and their design wherever it changes."""
    sentences, design = [], ""
    for params in steps:
        if params["tool"] == "sva":
            sentences.append(f"Hidden confounders were estimated by {_method(params)}, using {params['method']}.")
            continue
        if "variable" not in params and params["tool"] not in ("dmrff_meta", "eqtm"):
            sentences.append("The tests of single probes were given as summary statistics.")
            continue
        if params.get("variable") is not None and design != (design := _design(params)):
            sentences.append(design)
        null = params.get("null", "permutations" if "n_arrangements" in params else params["inference"])
        null = "calibrated tails" if (params["tool"], null) == ("eqtm", "calibrated") else null
        rate = "false discovery rate" if params["correction"] == "fdr_bh" else "family-wise error rate"
        sentences.append(
            f"In {_method(params)}, p-values came from {_NULLS[null].format_map(params)} and were adjusted for the "
            f"{rate}."
        )
    return sentences
