"""The tables that every tool stores, in types that survive h5ad, zarr and h5mu."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit import __version__
from dmrkit._core.container import result_keys
from dmrkit._inference.analytic import Verdict
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints

LEADING = [
    "Chromosome",
    "Start",
    "End",
    "n_cpgs",
    "estimate",
    "delta_beta",
    "statistic",
    "pvalue",
    "padj",
    "neg_log10_p",
]
_TABLES = {"sva": ["obsm"], "cell_fractions": ["obsm"], "enrich": [], "null_check": []}


def status_labels(codes: Codes) -> pd.Categorical:
    """Return status codes in words."""
    return pd.Categorical.from_codes(codes, pd.Index(status.LABELS))


def test_table(
    terms: list[str], estimate: Floats, delta_beta: Floats, statistic: Floats, verdict: Verdict
) -> pd.DataFrame:
    """Return the columns that all tests share. A joint test has its effects in columns per term, and no interval."""
    joint = len(terms) > 1
    effect, change = (np.full(len(statistic), np.nan) if joint else values[:, 0] for values in (estimate, delta_beta))
    columns = {
        "estimate": effect,
        "delta_beta": change,
        "statistic": statistic,
        "pvalue": np.exp(verdict.log_p),
        "padj": verdict.padj,
        "neg_log10_p": np.abs(verdict.log_p) / np.log(10),
        "ci_low": effect - verdict.margin,
        "ci_high": effect + verdict.margin,
    }
    if joint:
        for name, values in (("estimate", estimate), ("delta_beta", delta_beta)):
            columns |= {f"{name}_{term}": column for term, column in zip(terms, values.T, strict=True)}
    return pd.DataFrame(columns)


def probe_table(adata: AnnData, regions: pd.DataFrame, columns: Ints, region: Ints, state: Codes) -> pd.DataFrame:
    """Give each probe the result of its region.

    ``region`` (-1 for none) and ``state`` are for the probes at ``columns``; all others lack coordinates.
    """
    ids, codes = np.full(adata.n_vars, -1), np.full(adata.n_vars, status.NO_COORDINATES, np.int8)
    ids[columns], codes[columns] = region, state
    shared = {name: np.append(regions[name].to_numpy(), np.nan)[ids] for name in LEADING[4:] if name in regions}
    table = {
        "region": pd.arrays.IntegerArray(np.append(regions.index, -1)[ids], ids < 0),
        **shared,
        "status": status_labels(codes),
    }
    return pd.DataFrame(table, index=adata.var_names)


def check_key(key: object, reserved: str | None = None) -> None:
    """Raise for a key that could not be saved, before any work is done."""
    if not isinstance(key, str) or not key.strip(".") or "/" in key or "\\" in key or key == "dmrkit":
        raise ValueError(f"key_added={key!r} cannot be stored: use a name other than 'dmrkit', without slashes.")
    if key == reserved:
        raise ValueError(f"key_added={key!r} would replace what this result is made from.")


def _slots(tool: str) -> list[str]:
    """Return where a tool writes."""
    return ["uns", *_TABLES.get(tool, ["varm"])]


def _owned(adata: AnnData, key: str) -> list[str]:
    """Return where an earlier result lies under this key."""
    params = adata.uns[key]["params"] if key in result_keys(adata) else {}
    return _slots(params["tool"]) if "version" in params else []


def check_free(adata: AnnData, key: str, tool: str) -> None:
    """Raise if storing a result would replace anything but an earlier result."""
    for slot in _slots(tool):
        if key in getattr(adata, slot) and slot not in _owned(adata, key):
            raise ValueError(
                f"{slot}[{key!r}] is not a result of dmrkit, and would be lost. Choose another key_added, or delete it."
            )


def _storable(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return np.array([str(item) for item in value], dtype=object) if pd.api.types.is_list_like(value) else str(value)


def store(adata: AnnData, key: str, params: Mapping[str, Any], probes: pd.DataFrame | None, **entries: Any) -> None:
    """Write a finished result. This is the only place where a tool changes the user's object."""
    for slot in _owned(adata, key)[1:]:
        getattr(adata, slot).pop(key, None)
    if probes is not None:
        adata.varm[key] = probes
        tests = entries.get("regions", probes).filter(["neg_log10_p", "padj"]).fillna(-1).to_numpy("<f4")
        entries.setdefault("checksum", hashlib.sha256(tests.tobytes()).hexdigest()[:16])
    adata.uns[key] = {
        "params": {name: _storable(value) for name, value in params.items()} | {"version": __version__},
        **entries,
    }
