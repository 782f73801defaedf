"""Whether a stored result still describes the object that holds it."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples, stored_result
from dmrkit._core.values import Values
from dmrkit._design.terms import as_list, read_side
from dmrkit._kernels.jit import Floats
from dmrkit._utils.log import logger
from dmrkit._utils.text import label

_N_SPOT_CHECKS = 16


def _design_table(samples: Samples, params: Mapping[str, Any]) -> pd.DataFrame:
    roles = ("variable", "covariates", "subject", "weights")
    return (
        read_side(samples, [name for role in roles for name in as_list(params.get(role))]).table.dropna().sort_index()
    )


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


def _spot_check(adata: AnnData, params: Mapping[str, Any], samples: pd.Index, probes: pd.Index) -> Floats:
    """Return a number for each probe that changes with its values, or with which sample has which."""
    values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(samples))
    return np.nan_to_num(values.read(adata.var_names.get_indexer(probes))) @ np.linspace(0, 1, len(samples))


def describe_inputs(data: Data, adata: AnnData, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return what :func:`check_current` will compare."""
    table, probes = _design_table(Samples(data, adata), params), adata.var_names[:_N_SPOT_CHECKS]
    checks = pd.DataFrame({"sum": _spot_check(adata, params, table.index, probes)}, probes.rename(None))
    return {**_digests(table), "n_probes": adata.n_vars, "values": checks}


def _rerun(adata: AnnData, result: Mapping[str, Any]) -> str | None:
    source = result["params"].get("key")
    now = source_of(adata, source).get("source_checksum")
    return (
        None if now in (None, result.get("source_checksum", now)) else f"it was made from an earlier run of {source!r}"
    )


def _sliced(adata: AnnData, result: Mapping[str, Any]) -> str | None:
    gone = pd.Index(result["params"].get("samples_used", [])).difference(adata.obs_names)
    return f"{len(gone):,} of its samples are no longer in this object" if len(gone) else None


def _changed(data: Data, adata: AnnData, result: Mapping[str, Any]) -> str | None:
    if "inputs" not in result:
        return None
    inputs, table = result["inputs"], _design_table(Samples(data, adata), result["params"])
    same = {name: digest == inputs[name] for name, digest in _digests(table).items()}
    # A level may be renamed, but no two may trade their names.
    if not same["design"] or (same["sorted_levels"] and not same["levels"]):
        return "the samples, their variable or their covariates have changed since"
    then = inputs["values"]["sum"][inputs["values"].index.isin(adata.var_names)]
    if len(then) and not np.allclose(_spot_check(adata, result["params"], table.index, then.index), then, 1e-5, 1e-4):
        return "the values have changed since"
    return None


def source_of(adata: AnnData, key: str | None) -> dict[str, str]:
    """Return the entry by which a result that is made from ``key`` can tell that ``key`` was run again."""
    return {"source_checksum": adata.uns[key].get("checksum", "")} if key in adata.uns else {}


def check_current(data: Data, adata: AnnData, key: str) -> None:
    """Raise unless a result belongs to today's samples and values, and to today's run of what it was made from."""
    result = stored_result(adata, key)
    if reason := _rerun(adata, result) or _sliced(adata, result) or _changed(data, adata, result):
        raise ValueError(f"The result {key!r} is out of date: {reason}. Run {result['params']['tool']} again.")


def warn_if_outdated(adata: AnnData, key: str) -> None:
    """Say so if a result is read from an object that it no longer describes. Its own numbers still belong together."""
    result = stored_result(adata, key)
    reason = _rerun(adata, result) or _sliced(adata, result)
    if "regions" in result and result.get("inputs", {}).get("n_probes", adata.n_vars) != adata.n_vars:
        reason = reason or f"it was computed on {result['inputs']['n_probes']:,} probes, and there are {adata.n_vars:,}"
    if reason:
        logger.warning("The result %r describes the data as they were: %s.", key, reason)
