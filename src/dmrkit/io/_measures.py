"""Matrices with several columns per sample: detection p-values, and methylated and unmethylated signals."""

import re

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.columns import Numbers

# Illumina's offset, which steadies the beta of a dim probe.
OFFSET = 100

_GAP = r"[\s._:-]"
_KINDS = {
    "detection_p": rf"(detection|detect|det){_GAP}*p({_GAP}*val(ue)?s?)?|detection|poobah|p({_GAP}*val(ue)?s?)?",
    "unmethylated": rf"un{_GAP}?meth(ylated)?({_GAP}*(signal|intensity))?|signal{_GAP}*a",
    "methylated": rf"meth(ylated)?({_GAP}*(signal|intensity))?|signal{_GAP}*b",
    "beta": rf"((avg|average){_GAP}*)?beta({_GAP}*val(ue)?s?)?",
    "other": rf"intensity|avg{_GAP}nbeads{_GAP}[ab]|bead{_GAP}stderr{_GAP}[ab]",
}
_KIND = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items())
_FORMS = (
    re.compile(rf"(?!p(\.|$)(?!val))(?:{_KIND})(?P<sample>)(\.+\d+)?", re.I),
    re.compile(rf"(?P<sample>.+?)({_GAP}+|(?=pval))(?:{_KIND})", re.I),
    re.compile(rf"(?!p{_GAP}(?!val))(?:{_KIND}){_GAP}+(?P<sample>.+)", re.I),
)
_SUSPECT = re.compile(rf"detection|(^|{_GAP})p{_GAP}*val", re.I)


def _parse(name: str, source: str) -> tuple[str, str]:
    """Return a column's sample, empty if it goes with the column before, and its kind."""
    if match := next(filter(None, (form.fullmatch(name) for form in _FORMS)), None):
        return match["sample"], next(kind for kind in _KINDS if match[kind])
    if _SUSPECT.search(name):
        raise ValueError(
            f"{name!r} in {source} looks like p-values, but of no sample. Name it '<sample> Detection Pval'."
        )
    return name, "value"


def _roles(names: pd.Index, values: Numbers, source: str) -> pd.DataFrame:
    """Return the sample and kind of each column."""
    roles = pd.DataFrame([_parse(name, source) for name in names], columns=["sample", "kind"])
    kinds, first = roles["kind"], np.nan_to_num(values[:, :1000])
    # Samples may well be called ctrl_unmethylated, low_intensity, A_p or islet_beta. Signals are told from them by
    # their size, and a bare p by being small beside a column of that sample.
    signals, illumina = kinds.str.endswith("methylated"), names.str.contains(rf"(?i)avg{_GAP}*beta")
    paired = roles["sample"].duplicated(keep=False)
    mistaken = (signals & (first[signals].max(initial=0) <= 20)) | ((kinds == "other") & ~paired)
    mistaken |= names.str.contains(rf"(?i){_GAP}p$") & ~(paired & (np.median(first, axis=1) < 0.01))
    mistaken |= (kinds == "beta") & ~illumina & ((kinds == "value") | mistaken).any()
    mistaken |= (roles.index == 0) & (roles["sample"] == "") & (kinds == "beta")
    roles["sample"] = roles["sample"].mask(mistaken, names).replace("", None).ffill()
    kinds = kinds.mask(mistaken, "value")
    if illumina.any() and (kinds == "value").any():
        logger.warning(
            "Leaving out the columns %s of %s, which are of no sample.", listing(names[kinds == "value"]), source
        )
    roles["kind"] = kinds.replace("value", "other" if illumina.any() else "beta")
    return roles[roles["kind"] != "other"]


def _rows(values: Numbers, rows: Ints) -> Numbers:
    """Take rows; those of a matrix on disk stay there if they are evenly spaced, as interleaved measures are."""
    steps = np.unique(np.diff(rows))
    if isinstance(values, np.memmap) and len(steps) == 1 and steps[0] > 0:
        return values[rows[0] : rows[-1] + 1 : steps[0]]
    return values[rows]


def split_measures(names: pd.Index, values: Numbers, source: str) -> tuple[pd.Index, Numbers, dict[str, Numbers]]:
    """Return the samples, their values and further layers, from columns x probes."""
    roles = _roles(names, values, source)
    columns = {
        str(kind): pd.Series(part.index, index=part["sample"].rename(None)) for kind, part in roles.groupby("kind")
    }
    for part in columns.values():
        check_unique(part.index, f"The sample ids in {source}")
    needed = ["beta"] if "beta" in columns else ["methylated", "unmethylated"]
    samples = pd.Index(roles["sample"].unique())
    for kind in [*needed, *({"detection_p"} & columns.keys())]:
        if len(lacking := samples.difference(columns.get(kind, pd.Series()).index, sort=False)):
            raise ValueError(f"{source} has no {kind} column for the samples {listing(lacking)}, but other measures.")
    if len(samples) == len(names):
        return samples, values, {}
    taken = {
        kind: _rows(values, columns[kind][samples].to_numpy()) for kind in columns if kind in (*needed, "detection_p")
    }
    layers = {kind: taken[kind] for kind in {"detection_p"} & taken.keys()}
    if "beta" in taken:
        return samples, taken["beta"], layers
    return samples, from_signals(taken["methylated"], taken["unmethylated"], OFFSET), layers


def from_signals(methylated: Numbers, unmethylated: Numbers, offset: float) -> Numbers:
    """Return betas. Background correction can leave a signal below zero, which counts as none."""
    methylated = np.maximum(methylated, 0)
    with np.errstate(invalid="ignore"):
        return methylated / (methylated + np.maximum(unmethylated, 0) + offset)
