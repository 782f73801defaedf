"""What every method that tests a variable has: the same arguments, the way to an engine, and the same tables."""

from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.levels import Unit, describe_tests
from dmrkit._core.call import Call, Tool
from dmrkit._core.container import Data
from dmrkit._core.results import Result
from dmrkit._core.tables import probe_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._design.provenance import describe_inputs
from dmrkit._inference import tails
from dmrkit._inference.linear import Prior, in_units_of, least_squares, statistic, with_finite_t
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scheme import MOST_PERMUTATIONS, default_correction, enough_permutations
from dmrkit._inference.tails import ALPHA, Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import bounds_from_sizes, members_of, run_ids, span_means
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.fitted import Fitted
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit._utils.text import compared, found_among, listing

type Inference = Literal["calibrated", "published"]


def check_inference(inference: str, correction: str = "bonferroni") -> bool:
    """Check the arguments that say how p-values are made, and return whether they are to be calibrated."""
    check_choice("inference", inference, ("calibrated", "published"))
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    return inference == "calibrated"


class Probes(NamedTuple):
    """The probes that a caller works on, in genome order, and what a test of each alone says."""

    state: Codes
    """For every probe with coordinates. The other fields are for those that are OK."""
    estimate: Floats
    delta_beta: Floats
    t: Floats
    log_p: Floats

    @property
    def kept(self) -> Ints:
        """Their positions among the probes with coordinates."""
        return np.flatnonzero(self.state == status.OK)

    def effects(self, spans: Spans) -> tuple[Floats, Floats]:
        """Return the mean ``estimate`` and ``delta_beta`` of each span."""
        return span_means(self.estimate, spans), span_means(self.delta_beta, spans)


@dataclass(kw_only=True)
class Method(Fitted, Tool):
    """A subclass adds its own arguments as fields, and says in ``compute`` what it tests, but not how."""

    citation: ClassVar[str]
    """How the report names it."""
    has_published_form: ClassVar[bool] = True
    permutes_as_published: ClassVar[bool] = False
    inference: Inference = "calibrated"
    correction: Correction | None = None
    n_perms: int | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("inference", self.inference, ("calibrated", "published")[: 1 + self.has_published_form])
        check_inference(self.inference, self.correction or "bonferroni")
        self.seed = as_seed(self.rng)
        self.params |= {"rng": self.seed, "null": "permutations" if self.calibrated else "published"}
        if self.n_perms is not None:
            check_count("n_perms", self.n_perms, 1)
            if not (self.calibrated or self.permutes_as_published):
                raise ValueError(
                    f"{self.name} as published does not permute. Drop n_perms=, or use inference='calibrated'."
                )

    @classmethod
    def settings(cls) -> list[str]:
        """Return the names of the parameters that are this method's own."""
        return [field.name for field in fields(cls) if field.name not in Method.__dataclass_fields__]

    @property
    def calibrated(self) -> bool:
        """Whether p-values have to hold their error rate."""
        return self.inference == "calibrated"

    @property
    def repeats_limma(self) -> bool:
        """Whether a prior is to be limma's, constant probes and all. Counts have too many of those."""
        return not self.calibrated and self.values.coverage is None

    @property
    def unit(self) -> Unit:
        """What ``estimate`` is a change in."""
        return "m"

    @property
    def has_signed_statistic(self) -> bool:
        """Whether ``statistic`` has the sign of ``estimate``, as a t has."""
        return False

    @cached_property
    def error_rate(self) -> Correction:
        """What ``padj`` is: as asked for, or else as the design allows."""
        permutable = self.calibrated and self.adata.n_obs
        self.params["correction"] = chosen = self.correction or (
            default_correction(self.design.model) if permutable else "bonferroni"
        )
        return chosen

    def engine(self, n_single_tests: int | None = None) -> Resampling:
        """Return what tests the method's statistic. Many tests of single probes or blocks need fewer permutations."""
        n_perms = enough_permutations(n_single_tests * self.model.n_tested) if n_single_tests else MOST_PERMUTATIONS
        engine = self.make_engine(self.n_perms or n_perms, self.seed)
        if self.error_rate == "bonferroni" and self.params["smallest_p"] >= ALPHA:
            logger.warning(
                "This design has only %d distinct permutations of the samples, so no family-wise padj can be below "
                "%.3g. Use correction='fdr_bh'.",
                self.params["n_arrangements"],
                self.params["smallest_p"],
            )
        return engine

    def require_independent_if_published(self) -> None:
        """Raise for subjects, in a method whose published model has no place for them."""
        if not self.calibrated and self.design.comparison != "samples":
            raise ValueError(
                f"{self.name} as published takes samples as independent and cannot honour subject={self.subject!r}. "
                "Use inference='calibrated'."
            )

    def test_probes(self, *, moderated: bool, on_betas: bool = False) -> Probes:
        """Test each probe's M-values or betas by least squares, or by limma's moderated t."""
        fit = fit_probes(self, on_betas=on_betas, unmoderated=not moderated)
        kept = usable(self, fit.status)
        prior = fit_prior(fit, calibrated=not self.repeats_limma) if moderated else Prior.flat(len(fit.df))
        t, prior = statistic(fit, prior)[kept], prior.of(kept)
        log_p = tails.log_f_tail(t**2, 1, fit.df[kept] + prior.df)
        return Probes(fit.status, fit.estimate[kept, 0], fit.beta_estimate[kept, 0], t, log_p)

    def run(self) -> Data | None:
        """Compute the result, complete its table, and store it."""
        result = self.compute()
        if self.adata.n_obs:
            describe_tests(self, result, self.unit, signed=self.has_signed_statistic)
        return self.store(result)

    def store(self, result: Result) -> Data | None:
        """Log what was found, and note what it was found in."""
        if self.adata.n_obs:
            self.params["n_clipped"] = n_clipped = int(self.values.clipped.sum())
            if n_clipped:
                logger.debug("Clipped %d beta values to [0.001, 0.999].", n_clipped)
            result.details["inputs"] = describe_inputs(self.data, self.adata, self.params, result.probes)
        params, unit = self.params, "regions" if result.has_regions else "probes"
        used = f" ({len(params['samples_used']):,} samples{compared(params['comparison'])})" if self.adata.n_obs else ""
        found = found_among(result.tests["padj"], unit, params["correction"])
        logger.info("%s: %s%s: %s.", self.name, params["contrast"], used, found)
        return super().store(result)


def fit_chunk(call: Fitted, chunk: Chunk, *, on_betas: bool = False, unmoderated: bool = False) -> LinearFit:
    """Fit each probe by least squares. ``unmoderated`` says that its own residual variance will be divided by."""
    values = chunk.linear_betas if on_betas else chunk.m_values
    fit = least_squares(call.model, values, chunk.betas_if_any, robust=call.calibrated)
    if (sds := chunk.beta_sds if on_betas else chunk.sds) is not None:
        return in_units_of(fit, sds)
    return with_finite_t(fit, None) if unmoderated else fit


def fit_probes(call: Fitted, *, on_betas: bool = False, unmoderated: bool = False) -> LinearFit:
    """Fit each probe with coordinates, for one tested term."""
    call.require_one_term()
    return call.map_chunks(call.places.columns, partial(fit_chunk, call, on_betas=on_betas, unmoderated=unmoderated))


def usable(call: Call, state: Codes) -> Ints:
    """Return the probes whose state is OK, or say why there are none."""
    kept = np.flatnonzero(state == status.OK)
    if not len(kept):
        raise ValueError(f"{call.name} can use none of the probes: {listing(status_labels(state).unique())}.")
    return kept


def span_result(call: Call, state: Codes, spans: Spans, tests: pd.DataFrame, **details: Any) -> Result:
    """Return regions that are spans of the probes whose ``state`` is OK, with a row of ``tests`` each."""
    bounds = bounds_from_sizes(spans.last - spans.first)
    members = np.flatnonzero(state == status.OK)[members_of(spans.first, spans.last)]
    region = np.full(len(state), -1, np.int32)
    region[members] = run_ids(bounds)
    state = np.where((state == status.OK) & (region < 0), np.int8(status.OUTSIDE), state)
    regions = pd.concat([call.places.spans(members, bounds), tests], axis=1)
    probes = probe_table(call.adata, regions, call.places.columns, region, state)
    constant = constant_within(call, state, members[bounds[:-1]], members[bounds[1:] - 1])
    return Result(probes, regions, details, constant=constant)


def constant_within(call: Call, state: Codes, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Return :attr:`Result.constant` for sorted regions, given their ends among the probes with coordinates."""
    constant = np.flatnonzero(state == status.CONSTANT)
    row = np.searchsorted(first, constant) - 1
    inside = constant < np.append(last, -1)[row]
    return row[inside], call.places.columns[constant[inside]]
