"""How the net calls any public tool. Arguments are filled in by their names, so a new tool joins by existing."""

import inspect
from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from net import studies

import dmrkit as dk

# allele_specific takes haplotypes, and no groups. tests/test_haplotypes.py asks the same of it.
# compare_fractions and flag_clumps test no probes, and have their own tests.
NAMES = [name for name in dk.tl.__all__ if name not in ("allele_specific", "compare_fractions", "flag_clumps")]
_ALWAYS = {"covariates": ["age"], "open_sea": "sea", "fractions": ["T", "B"], "n_jobs": 1, "n_perms": 99}
_ALWAYS |= {"n_shuffles": 2, "min_size": 2000, "max_size": 20_000, "min_genes": 1, "effect": "m"}
_ALWAYS |= {"variable": "group", "variables": ["group"], "event": "died"}
_IF_REQUIRED = {"region": "stretch"}
_IF_REQUIRED |= {"gene_sets": {"changed": ["G3", "G12", "G13"], "other": ["G0", "G1", "G7"]}}
_IF_REQUIRED |= {"region_sets": {"changed": studies.sites_at(np.array([12_500]), ["a"]).assign(End=13_500)}}
# The outcomes need to know which level is the case.
_OWN = {"cox": {"variable": "time"}, "logistic": {"reference": "day2"}}


def parameters(name):
    return inspect.signature(getattr(dk.tl, name)).parameters


def every(condition=lambda name: True):
    """Run a test for all tools that meet a condition, on arrays and on counts."""
    chosen = [(name, kind) for name in NAMES if condition(name) for kind in studies.KINDS]
    return pytest.mark.parametrize(("name", "kind"), chosen)


def _halves(study):
    first = study.obs_names.str[-2:].astype(int) // 2 % 2 == 0
    return study[first].copy(), study[~first].copy()


def _with_expression(study):
    """Add a gene at each of three sites, whose expression follows that of the samples' age."""
    noise = np.random.default_rng(0).normal(size=(3, studies.N_SAMPLES))
    table = pd.DataFrame(8 + noise, ["A", "B", "C"], [f"s{i:02}" for i in range(studies.N_SAMPLES)])
    places = {"chrom": "chr1", "start": [1000, 12_000, 50_000], "end": [2000, 13_000, 51_000]}
    return MuData({"meth": study, "rna": dk.io.read_expression(table.assign(**places), genome="simulated")})


def _inputs(name, study, design):
    """Return what a tool starts from, as arguments. Results that it builds on are made with the same ``design``."""
    known = parameters(name)
    first = next(iter(known))
    if first != "data":
        summarise = {"tables": dk.tl.cohort_summary, "summaries": dk.tl.dmrff_summary}[first]
        options = design | ({"effect": "m"} if first == "tables" else {})
        return {first: [summarise(half, "group", n_jobs=1, **options) for half in _halves(study)]}
    if "expression" in known:
        return {"data": _with_expression(study), "mod": "meth"}
    if "discovery" in known:
        discovery = studies.make("counts" if "coverage" in study.layers else "arrays", seed=1)
        discovery.obs_names = "other_" + discovery.obs_names
        dk.tl.ewas(discovery, "group", n_perms=99, n_jobs=1, **design)
        return {"data": study, "discovery": discovery, "key": "ewas"}
    if "key" in known:
        dk.tl.scan(study, "group", covariates=["age"], n_perms=99, n_jobs=1, key_added="earlier", **design)
        return {"data": study, "key": "earlier"}
    return {"data": study}


def _tables(holder, before):
    """Return every table that a call has added to a study, by where it lies."""
    found = {f"varm {key}": table for key, table in holder.varm.items() if key not in before}
    for key, entry in holder.uns.items():
        if key not in before and isinstance(entry, Mapping):
            found |= {f"uns {key} {part}": table for part, table in entry.items()}
    return {place: table for place, table in found.items() if isinstance(table, pd.DataFrame)}


def run(name, study, **options):
    """Run a tool, and return the study that holds its result, and its tables."""
    known, before = parameters(name), {"earlier", *study.uns, *study.varm}
    required = {key for key, parameter in known.items() if parameter.default is parameter.empty}
    arguments = {key: value for key, value in _ALWAYS.items() if key in known}
    arguments |= {key: value for key, value in _IF_REQUIRED.items() if key in required}
    arguments |= _inputs(name, study, {key: options[key] for key in options.keys() & {"reference"}})
    arguments |= _OWN.get(name, {}) | {key: value for key, value in options.items() if key in known}
    if arguments.get("inference") == "published":
        arguments.pop("n_perms", None)
    returned = getattr(dk.tl, name)(**arguments)
    holder = study if returned is None else returned
    tables = _tables(holder, before)
    assert tables, f"{name} has stored no table."
    return holder, tables


@cache
def baseline(name, kind):
    """Return the tables of a tool for the study as it is made."""
    return run(name, studies.make(kind))[1]


def _comparable(table):
    """Leave out untested regions. Categories and text are one to a reader, and saving turns one into the other."""
    if "Start" in table and "pvalue" in table:
        table = table.dropna(subset="pvalue")
    text = table.columns.difference(table.select_dtypes(["number", "bool"]).columns)
    return table.astype(dict.fromkeys(text, "str"))


def assert_same_tables(found, expected):
    """Compare the tables of two runs, of which the first may have more probes."""
    assert found.keys() == expected.keys()
    for place, table in expected.items():
        own = found[place].loc[table.index] if place.startswith("varm") else found[place]
        pd.testing.assert_frame_equal(
            _comparable(own),
            _comparable(table),
            rtol=1e-6,
            atol=1e-9,
            check_dtype=False,
            check_index_type=False,
            obj=place,
        )
