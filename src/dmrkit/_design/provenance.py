"""Whether a stored result still describes the object that holds it."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples
from dmrkit._core.params import Params
from dmrkit._core.results import ANNOTATION, Result, result_keys
from dmrkit._core.values import Values
from dmrkit._design.terms import as_list, read_side
from dmrkit._kernels.jit import Floats
from dmrkit._utils.ids import positions
from dmrkit._utils.log import logger
from dmrkit._utils.text import label

_N_SPOT_CHECKS = 16


def _design_table(samples: Samples, params: Params) -> pd.DataFrame:
    """Return every column that the design was built from, for the samples that have them all."""
    names = [
        *as_list(params.get("variable")),
        *as_list(params.get("covariates")),
        *as_list(params.get("subject")),
        *as_list(params.get("weights")),
        *as_list(params.get("event")),
    ]
    return read_side(samples, names).table.dropna().sort_index()


def _digests(table: pd.DataFrame) -> dict[str, str]:
    """Digest the samples' groups and the order of their numbers, and apart from those the groups' names."""
    digests = {name: hashlib.sha256() for name in ("design", "levels", "sorted_levels")}
    digests["design"].update("\t".join(table.index).encode())
    for _, column in table.items():
        measured = pd.api.types.is_numeric_dtype(column) and column.nunique() > 2
        codes, levels = pd.factorize(column, sort=measured)
        names = [] if measured else list(map(label, levels))
        for digest, part in zip(digests.values(), (codes.tolist(), names, sorted(names)), strict=True):
            digest.update(str(part).encode())
    return {name: digest.hexdigest()[:16] for name, digest in digests.items()}


def _spot_check(adata: AnnData, params: Params, samples: pd.Index, probes: pd.Index) -> Floats:
    """Return a number for each probe that changes with its values, or with which sample has which."""
    values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(samples))
    return np.nan_to_num(values.read(positions(adata.var_names, probes))) @ np.linspace(0, 1, len(samples))


def describe_inputs(data: Data, adata: AnnData, params: Params, tests: pd.DataFrame) -> dict[str, Any]:
    """Return what :func:`current_result` will compare: the design, and the values of the best probes and others."""
    spread = np.linspace(0, adata.n_vars - 1, _N_SPOT_CHECKS).astype(np.int64)
    best = tests.get("neg_log10_p", pd.Series(0.0)).reset_index(drop=True).nlargest(_N_SPOT_CHECKS).index
    probes = adata.var_names[np.union1d(spread, best)]
    table = _design_table(Samples(data, adata), params)
    checks = pd.DataFrame({"sum": _spot_check(adata, params, table.index, probes)}, probes.rename(None))
    return {**_digests(table), "n_probes": adata.n_vars, "values": checks}


def _superseded(adata: AnnData, result: Result) -> str | None:
    """Say why a result is out of date, as far as that shows without reading any values."""
    source = result.params.get("key")
    then = result.details.get("source_checksum")
    if then is not None and source in adata.uns and adata.uns[source].get("checksum", "") != then:
        return f"it was made from an earlier run of {source!r}"
    gone = pd.Index(result.params.get("samples_used", [])).difference(adata.obs_names)
    return f"{len(gone):,} of its samples are no longer in this object" if len(gone) else None


def _changed(data: Data, adata: AnnData, result: Result) -> str | None:
    if (inputs := result.details.get("inputs")) is None:
        return None
    table = _design_table(Samples(data, adata), result.params)
    same = {name: digest == inputs[name] for name, digest in _digests(table).items()}
    # A level may be renamed, but no two may trade their names.
    if not same["design"] or (same["sorted_levels"] and not same["levels"]):
        return "the samples, their variable or their covariates have changed since"
    then = inputs["values"]["sum"][positions(adata.var_names, inputs["values"].index) >= 0]
    if len(then) and not np.allclose(_spot_check(adata, result.params, table.index, then.index), then, 1e-5, 1e-4):
        return "the values have changed since"
    return None


def current_result(data: Data, adata: AnnData, key: str, tool: str | None = None) -> Result:
    """Return a result, if it belongs to today's samples and values, and to today's run of what it was made from."""
    result = Result.read(adata, key, tool)
    if reason := _superseded(adata, result) or _changed(data, adata, result):
        raise ValueError(f"The result {key!r} is out of date: {reason}. Run {result.tool} again.")
    return result


def _annotated(adata: AnnData, key: str, result: Result) -> Result:
    """Add the columns that ``tl.annotate`` has stored for this run of a result under another key."""
    for other in result_keys(adata):
        entry = adata.uns[other]
        same = "checksum" in entry and entry["checksum"] == result.details.get("checksum")
        if same and other != key and entry["params"].get("annotated") == key:
            found, added = Result.read(adata, other), [*ANNOTATION, *entry["params"].get("annotation_features", ())]
            result.probes = result.probes.assign(**found.probes.filter(added))
            result.regions = result.regions.assign(**found.regions.filter(added))
    return result


def stored_result(adata: AnnData, key: str) -> Result:
    """Return a result, with a warning if it no longer describes the object. Its own numbers still belong together."""
    result = Result.read(adata, key)
    reason, n_probes = _superseded(adata, result), result.details.get("inputs", {}).get("n_probes", adata.n_vars)
    if result.has_regions and n_probes != adata.n_vars:
        reason = reason or f"it was computed on {n_probes:,} probes, and there are {adata.n_vars:,}"
    if reason:
        logger.warning("The result %r describes the data as they were: %s.", key, reason)
    return _annotated(adata, key, result)
