"""Cohorts' tables of any origin, read one at a time and laid side by side over the union of their probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from anndata import AnnData
from numpy.typing import NDArray

from dmrkit._core.container import build_of, placed_var
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit._core.tables import log_p_of
from dmrkit._genome.builds import check_same_build
from dmrkit._genome.coordinates import COLUMNS, base_ids, canonical
from dmrkit._inference.heterogeneity import Sampled
from dmrkit._inference.selection import selection_among
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.checks import check_unique
from dmrkit._utils.ids import among
from dmrkit._utils.log import logger, quietly
from dmrkit._utils.text import listing
from dmrkit.io._read_sumstats import read_tests
from dmrkit.io._summaries import KEY, tests_key
from dmrkit.tl._cohorts.effects import Effects, sample_counts, stated

# Fewer p-values than this cannot show that they are a selection.
_FEWEST_TO_TELL = 3

type Table = AnnData | pd.DataFrame | str | PathLike[str]


def named_cohorts[T](cohorts: Sequence[T] | Mapping[str, T], tool: str) -> dict[str, T]:
    """Return the cohorts under names that can be stored."""
    if isinstance(cohorts, AnnData | pd.DataFrame | str | PathLike) or len(cohorts) < 2:
        raise ValueError(f"{tool} needs a list or a dict of at least two cohorts.")
    named = cohorts if isinstance(cohorts, Mapping) else {f"cohort{i + 1}": one for i, one in enumerate(cohorts)}
    names = pd.Index([str(name).replace("/", "_") for name in named])
    check_unique(names, "The names of cohorts")
    return dict(zip(names, named.values(), strict=True))


def by_file_name[T](cohorts: Sequence[T] | Mapping[str, T]) -> Sequence[T] | Mapping[str, T]:
    """Name a list of files after them, if that tells them apart."""
    if not isinstance(cohorts, list | tuple) or not all(isinstance(one, str | PathLike) for one in cohorts):
        return cohorts
    named: dict[str, T] = {Path(str(one)).name.partition(".")[0]: one for one in cohorts}
    return named if len(named) == len(cohorts) and all(named) else cohorts


class _Cohort(NamedTuple):
    """What is kept of a cohort's table, with one entry for each of its CpGs."""

    rows: Ints
    """Their positions among the probes of all cohorts."""
    estimate: Floats
    error: Floats
    null_error: Floats | None
    """None if it is the error."""
    sampling_error: Floats
    sampling_df: Floats
    t: NDArray[np.float32]


class Matrices(NamedTuple):
    """Probes x cohorts; NaN where a cohort lacks a probe."""

    estimates: Floats
    errors: Floats
    """Those that give the cohorts' own p-values."""
    null_errors: Floats | None
    """None if they are the errors."""
    sampling_errors: Floats
    sampling_df: Floats

    @property
    def sampled(self) -> Sampled:
        """What shows how much the cohorts differ."""
        return Sampled(self.estimates, self.sampling_errors, self.sampling_df)

    @property
    def all_errors(self) -> list[Floats]:
        """The errors of every kind."""
        return [own for own in (self.errors, self.null_errors, self.sampling_errors) if own is not None]


@dataclass
class Collection:
    """The cohorts that have been read so far."""

    key: str
    """The result to take from a study."""
    genome: str | None
    placed: bool
    """Whether their own positions are used."""
    candidates: bool
    """Whether their probes were chosen beforehand, and so may all be significant."""
    ids: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))
    """The probes of any cohort, in the order in which they came."""
    params: dict[str, Params] = field(default_factory=dict)
    """What each cohort says it has estimated, by its name."""
    sizes: list[float] = field(default_factory=list)
    """Each cohort's median number of samples; NaN if it does not say."""
    dfs: list[float] = field(default_factory=list)
    """The degrees of freedom of each cohort's t statistics."""
    n: Floats = field(default_factory=lambda: np.zeros(0))
    """Each probe's samples in all cohorts; NaN if one does not say."""
    chromosomes: dict[str, str] = field(default_factory=dict)
    """The first spelling of each chromosome, by its canonical name."""
    places: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS))
    """The coordinates that are known, indexed by the probes' positions in ``ids``."""
    _cohorts: list[_Cohort] = field(default_factory=list)
    _assumed: list[Ints] = field(default_factory=list)
    """The probes at which each cohort has only its typical error."""

    def _key_in(self, adata: AnnData) -> str:
        """Return where a cohort has its tests. A table that was read from a file may hold any kind of them."""
        if adata.n_obs or self.key in adata.uns:
            return self.key
        own = tests_key(adata)
        was_read = own in result_keys(adata, "read_sumstats")
        return own if was_read or self.key == KEY else self.key

    def _open(self, table: Table) -> tuple[AnnData, Result]:
        """Return a cohort as an object, and its tests of single probes."""
        if isinstance(table, str | PathLike) and Path(table).suffix.lower() == ".h5ad":
            table = anndata.read_h5ad(Path(table).expanduser())
        if isinstance(table, AnnData):
            result = Result.read(table, self._key_in(table))
            if result.has_regions or "neg_log10_p" not in result.probes:
                raise ValueError(f"{self.key!r} is not a test of single probes.")
            if result.params.get("min_delta"):
                raise ValueError(f"The p-values of {self.key!r} are for a threshold. Run it again without min_delta.")
            return table, result
        with quietly():
            summary = read_tests(table, genome=self.genome if self.placed else None, placed=self.placed)
        return summary, Result.read(summary, KEY)

    def _rows_of(self, ids: pd.Index) -> Ints:
        """Return the positions of a cohort's probes in ``self.ids``, to which the new ones are added."""
        text = pa.array(ids, pa.large_string())
        known = pa.array(self.ids, pa.large_string())
        rows = pc.index_in(text, value_set=known).fill_null(-1).to_numpy().astype(np.int64)
        if len(self.ids) and (rows < 0).all():
            raise ValueError(
                f"It has no probe of the cohorts before it: its ids are like {ids[0]!r}, and theirs like "
                f"{self.ids[0]!r}."
            )
        new = rows < 0
        rows[new] = len(self.ids) + np.arange(new.sum())
        self.ids = self.ids.append(ids[new])
        return rows

    def _first_spelling(self, chromosome: str) -> str:
        """Return a chromosome as the first cohort that has it spells it."""
        return self.chromosomes.setdefault(canonical(chromosome), str(chromosome))

    def _place(self, adata: AnnData, rows: Ints) -> None:
        """Take a cohort's coordinates, and raise if they contradict those of the cohorts before it."""
        var = placed_var(adata)
        if not set(COLUMNS) <= set(var):
            return
        build = build_of(adata)
        check_same_build(self.genome, build, "It")
        own = var[COLUMNS].set_axis(rows).dropna().astype({"Start": np.int64, "End": np.int64})
        own = own[~own.index.duplicated()]
        own["Chromosome"] = own["Chromosome"].astype("category").map(self._first_spelling)

        known = among(own.index, self.places.index)
        now = own[known]
        before = self.places.loc[now.index]
        other_chromosome = before["Chromosome"].astype("str") != now["Chromosome"].astype("str")
        moved = other_chromosome | (before["Start"] != now["Start"])
        if moved.any():
            raise ValueError(
                f"{moved.sum():,} of its probes lie elsewhere than in the cohorts before it, such as "
                f"{listing(self.ids[now.index[moved]], limit=3)}, as on another genome build. For arrays, place all "
                "probes by one manifest with probes= and genome=."
            )
        self.genome = self.genome or build
        self.places = pd.concat([self.places, own[~known]]) if len(self.places) else own

    def _check_whole(self, result: Result) -> None:
        """Raise if a table has only hits."""
        if self.candidates:
            return
        selection = selection_among(log_p_of(result.probes), _FEWEST_TO_TELL)
        if selection:
            raise ValueError(
                f"{selection}. Hits alone exaggerate every effect, so use the table of all probes. If these CpGs were "
                "chosen without looking at this cohort's results, call dmrkit.tl.meta with candidates=True."
            )

    def add(self, name: str, table: Table, factor: float) -> None:
        """Read a cohort, whose effects are multiplied by ``factor``."""
        try:
            adata, result = self._open(table)
            effects = Effects.of(result).rescaled(factor)
            if np.isnan(effects.estimate).all():
                raise ValueError(
                    "It has no effects with standard errors, as of one tested term. If a table names them otherwise, "
                    "read it with dmrkit.io.read_sumstats(..., estimate=, se=)."
                )
            self._check_whole(result)
            owner, cpgs = base_ids(adata.var_names).factorize()
            rows = self._rows_of(cpgs)
            if self.placed:
                self._place(adata, rows[owner])
        except (ValueError, KeyError) as problem:
            raise ValueError(f"The cohort {name!r} cannot be combined. {problem.args[0]}") from problem
        untested = np.isnan(effects.estimate)
        if untested.any():
            logger.info("The cohort %r has no effect, error or p-value for %d of its probes.", name, untested.sum())

        n = sample_counts(result)
        self.sizes.append(float(pd.Series(n[~untested]).median()))
        n = np.where(untested, 0, n)
        if len(cpgs) < len(owner):
            logger.info("Averaging the replicate probes of the cohort %r.", name)
            effects = effects.averaged(owner)
            n = pd.Series(n).groupby(owner).max(skipna=False).to_numpy()
        self.n = np.pad(self.n, (0, len(self.ids) - len(self.n)))
        self.n[rows] += n

        self.params[name] = stated(result)
        self.dfs.append(effects.df)
        is_normal = np.allclose(effects.null_error, effects.error, atol=0, equal_nan=True)
        null_error = None if is_normal else effects.null_error
        t = effects.t.astype(np.float32)
        self._cohorts.append(
            _Cohort(rows, effects.estimate, effects.error, null_error, effects.sampling_error, effects.sampling_df, t)
        )
        self._assumed.append(rows[effects.assumed])

    def statistics(self) -> NDArray[np.float32]:
        """Return cohorts x probes of t statistics."""
        t = np.full((len(self.params), len(self.ids)), np.nan, np.float32)
        for c, cohort in enumerate(self._cohorts):
            t[c, cohort.rows] = cohort.t
        return t

    def matrices(self) -> Matrices:
        """Return the cohorts side by side, and let go of their own arrays."""
        shape = (len(self.ids), len(self.params))
        estimates = np.full(shape, np.nan)
        errors = np.full(shape, np.nan)
        sampling_errors = np.full(shape, np.nan)
        sampling_df = np.full(shape, np.nan)
        all_normal = all(cohort.null_error is None for cohort in self._cohorts)
        null_errors = None if all_normal else np.full(shape, np.nan)
        for c in range(len(self.params)):
            cohort = self._cohorts.pop(0)
            estimates[cohort.rows, c] = cohort.estimate
            errors[cohort.rows, c] = cohort.error
            sampling_errors[cohort.rows, c] = cohort.sampling_error
            sampling_df[cohort.rows, c] = cohort.sampling_df
            if null_errors is not None:
                null_errors[cohort.rows, c] = cohort.error if cohort.null_error is None else cohort.null_error
        matrices = Matrices(estimates, errors, null_errors, sampling_errors, sampling_df)
        self._adapt_assumed_errors(matrices)
        return matrices

    def _adapt_assumed_errors(self, matrices: Matrices) -> None:
        """Scale each assumed error by how much noisier than their typical probe the other cohorts find this one."""
        rows = np.unique(np.concatenate(self._assumed))
        if not len(rows):
            return
        assumed = np.column_stack([np.isin(rows, own) for own in self._assumed])
        errors = matrices.errors
        typical = np.array([np.nanmedian(own) for own in errors.T])
        relative_errors = pd.DataFrame(errors[rows] / typical).mask(assumed)
        noisiness = relative_errors.median(axis=1).fillna(1).to_numpy()
        factors = np.where(assumed, noisiness[:, None], 1.0)
        for own in matrices.all_errors:
            own[rows] *= factors

    @property
    def var(self) -> pd.DataFrame:
        """The probes, with the coordinates that any cohort has for them."""
        if not len(self.places):
            return pd.DataFrame(index=self.ids)
        places = self.places
        if len(places) < len(self.ids):
            # These types can hold missing values.
            places = places.astype({"Chromosome": "category", "Start": "Int64", "End": "Int64"})
        return places.reindex(range(len(self.ids))).astype({"Chromosome": "category"}).set_axis(self.ids)
