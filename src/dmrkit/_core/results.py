"""A tool's result as a typed record. Only this module knows how one lies in ``uns``, ``varm`` and ``obsm``."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import metadata
from dmrkit._core.params import Params, as_params
from dmrkit._kernels.jit import Ints
from dmrkit._utils import __version__
from dmrkit._utils.text import listing

ANNOTATION = [
    "gene",
    "gene_group",
    "gene_part",
    "nearest_gene",
    "tss_distance",
    "island_relation",
    "traits",
    "n_traits",
]
"""The columns that ``tl.annotate`` adds, besides the user's features."""
_SLOTS = {
    "sva": ["obsm"],
    "cell_fractions": ["obsm"],
    "compare_fractions": [],
    "score": [],
    "enrich": [],
    "enrich_regions": [],
    "exposures": [],
    "null_check": [],
}
"""Where tools have their table, if not in ``varm``."""


def result_keys(adata: AnnData, tool: str | None = None) -> list[str]:
    """Return the keys of ``uns`` that tools have written, or that one ``tool`` has."""
    params = {name: entry.get("params") for name, entry in adata.uns.items() if isinstance(entry, Mapping)}
    tools = {name: entry["tool"] for name, entry in params.items() if isinstance(entry, Mapping) and "tool" in entry}
    return [name for name, writer in tools.items() if tool in (None, writer)]


def digest(*tables: pd.DataFrame | pd.Series) -> str:
    """Return a short text that is the same for tables with the same names and values, in any order of rows."""
    return hashlib.sha256("".join(table.sort_index().to_csv() for table in tables).encode()).hexdigest()[:16]


def check_key(key: object, reserved: str | None = None) -> None:
    """Raise for a key that could not be saved, before any work is done."""
    if not isinstance(key, str) or not key.strip(".") or "/" in key or "\\" in key or key == "dmrkit":
        raise ValueError(f"key_added={key!r} cannot be stored: use a name other than 'dmrkit', without slashes.")
    if key == reserved:
        raise ValueError(f"key_added={key!r} would replace what this result is made from.")


def _owned(adata: AnnData, key: str) -> list[str]:
    """Return where an earlier result lies under this key."""
    params = adata.uns[key]["params"] if key in result_keys(adata) else {}
    if "version" in params:
        return ["uns", *_SLOTS.get(params["tool"], ["varm"])]
    # anndata.concat keeps a result's table, and drops the rest.
    columns = set(getattr(adata.varm.get(key), "columns", ()))
    left_by_join = key not in adata.uns and {"neg_log10_p", "status"} <= columns
    return ["varm"] if left_by_join else []


def check_free(adata: AnnData, key: str, tool: str) -> None:
    """Raise if storing a result would replace anything but an earlier result."""
    for slot in ["uns", *_SLOTS.get(tool, ["varm"])]:
        if key in getattr(adata, slot) and slot not in _owned(adata, key):
            raise ValueError(
                f"{slot}[{key!r}] is not a result of dmrkit, and would be lost. Choose another key_added, or delete it."
            )


def remove_result(adata: AnnData, key: str) -> None:
    """Delete the result under a key, if there is one."""
    for slot in _owned(adata, key):
        getattr(adata, slot).pop(key, None)


def _storable(value: Any) -> Any:
    """Return a parameter in a type that survives h5ad, zarr and h5mu."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return np.array([str(item) for item in value], dtype=object) if pd.api.types.is_list_like(value) else str(value)


@dataclass
class Result:
    """What a tool found."""

    probes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each probe of ``var``, or nothing."""
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each region. A tool of single probes leaves it without columns."""
    details: dict[str, Any] = field(default_factory=dict)
    """``n_tests``, and whatever is particular to the tool."""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each sample of ``obs``, or nothing."""
    params: Params = field(default_factory=lambda: Params())
    constant: tuple[Ints, Ints] | None = None
    """The probes within regions that were not tested since they do not vary: rows of ``regions``, and positions in
    ``var``. This is not stored."""

    @property
    def tool(self) -> str:
        """The name of the function that made it."""
        return str(self.params["tool"])

    @property
    def version(self) -> str:
        """The release that computed it. Release 0.2.0 called itself 0.1.0, and was the first to store ``fwer``."""
        stated = str(self.params["version"])
        return "0.2.0" if stated == "0.1.0" and "fwer" in self.tests else stated

    @property
    def effect_scale(self) -> str | None:
        """What the estimates of single probes are changes in, if that is known."""
        if self.params.get("effect") is not None:
            return str(self.params["effect"])
        if self.tool in ("read_sumstats", "meta"):
            return None
        return "linear" if self.params.get("scale") == "linear" else "m"

    @property
    def has_regions(self) -> bool:
        """Whether the tool finds or tests regions, even if there are none."""
        return len(self.regions.columns) > 0

    @property
    def tests(self) -> pd.DataFrame:
        """The regions, or else the probes."""
        return self.regions if self.has_regions else self.probes

    @property
    def members(self) -> pd.DataFrame | None:
        """Where regions may overlap, a ``region`` and a ``probe_id`` for each probe of each."""
        return self.details.get("members", self.details.get("loadings"))

    @classmethod
    def read(cls, adata: AnnData, key: str, tool: str | None = None) -> Self:
        """Return a stored result, which must be of ``tool`` if that is given."""
        if key not in (known := result_keys(adata)):
            hint = f"The stored results are {listing(known, 20)}." if known else "Run a function of dmrkit.tl first."
            raise KeyError(f"There is no dmrkit result under {key!r}. {hint}")
        metadata(adata)
        details = dict(adata.uns[key])
        params = as_params(details.pop("params"))
        regions = details.pop("regions", pd.DataFrame())
        if tool not in (None, params["tool"]):
            raise ValueError(
                f"{key!r} is a result of {params['tool']}, not of {tool}. Run that, and pass its key_added."
            )
        return cls(pd.DataFrame(adata.varm.get(key)), regions, details, pd.DataFrame(adata.obsm.get(key)), params)

    @classmethod
    def with_probes(cls, adata: AnnData, key: str) -> Self:
        """Return a result that has a table of probes. A table of summary statistics needs nothing in ``uns``."""
        table = adata.varm.get(key)
        result = cls(table) if isinstance(table, pd.DataFrame) and key not in adata.uns else cls.read(adata, key)
        if not len(result.probes):
            raise KeyError(f"{key!r} has no table of probes in varm.{result.elsewhere(key)}")
        return result

    def elsewhere(self, key: str) -> str:
        """Say where a result has its tables, if they are neither of probes nor of regions."""
        tables = [f"uns[{key!r}][{name!r}]" for name, entry in self.details.items() if isinstance(entry, pd.DataFrame)]
        return f" See {' and '.join(tables)}." if tables else ""

    def write(self, adata: AnnData, key: str) -> None:
        """Store it in place of any earlier one. This is the only place where a tool changes the user's object."""
        entry = self.details | ({"regions": self.regions} if self.has_regions else {})
        params = {name: _storable(value) for name, value in self.params.items()}
        # An annotated result keeps the version that computed its tests.
        params.setdefault("version", __version__)
        remove_result(adata, key)
        if len(self.probes):
            tests = self.tests.filter(["neg_log10_p", "padj"]).fillna(-1).to_numpy("<f4")
            entry.setdefault("checksum", hashlib.sha256(tests.tobytes()).hexdigest()[:16])
            adata.varm[key] = self.probes
        if len(self.covariates):
            adata.obsm[key] = self.covariates
        adata.uns[key] = {"params": params, **entry}
