"""The type of ``uns[key]["params"]``: a tool's arguments, and what it decided from them.

A result has only the entries that apply to it. A tool also stores its own options, such as ``max_gap``. Those are
listed here only if other code reads them. Once stored, every sequence is an array of text.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

type Scale = Literal["beta", "m", "linear"]


class Params(TypedDict, total=False):
    """What is stored with a result."""

    # Which tool ran, and where it wrote.
    tool: str
    version: str
    mod: str | None
    key_added: str
    copy: bool
    key: str | None
    """The result that this one was made from."""

    # The values that were read.
    layer: str | None
    scale: Scale | None
    n_jobs: int | None
    dispersion: float
    """Of the beta-binomial model, for counts."""
    n_clipped: int
    """How many betas were too close to 0 or 1 to have an M-value."""
    n_without_coordinates: int

    # The design.
    variable: str | Sequence[str] | None
    covariates: str | Sequence[str]
    group: object
    reference: object
    level_weights: Sequence[str]
    """The argument ``contrast``, as ``"level=weight"`` for each of its levels."""
    subject: str | None
    weights: str | None
    comparison: str
    """What is compared, such as ``"samples"`` or ``"within subjects"``."""
    contrast: str
    """What is tested, in words."""
    terms: Sequence[str]
    """The names of the tested columns of the design."""
    coded: Sequence[str]
    """A sentence for each column that may be a category, and is fitted as a number."""
    samples_used: Sequence[str]
    samples_dropped: Sequence[str]
    single_samples: Sequence[str]
    """The samples that are a group by themselves. The result is about them, and not about their populations."""
    n_samples: int
    """In place of the samples' ids, where those may not be shared."""
    correlation: float
    """Between the samples of a subject."""
    min_delta: float | None
    """The change that a hit has to exceed, in the units of ``scale``."""
    threshold_test: Literal["treat", "change", "reads"]
    """How that was tested: as limma's ``treat`` does, as ``_inference/threshold.py`` says, or on two samples' reads."""
    effect: str
    """What an estimate is, if not a change in M-values."""

    # How the p-values were made.
    inference: str
    correction: str
    n_perms: int | None
    rng: int | None
    null: str
    """Where the null distribution is from."""
    n_arrangements: int
    """The distinct permutations that were used, and those that equal the observed design."""
    smallest_p: float
    """The smallest family-wise p-value that the design allows."""
    sd_ratio: float
    """Of the noisiest sample to the quietest, by the variance weights."""
    hypothesis_weights: bool
    """Whether a search gave the probes unequal parts of the error rate. Tests of single probes list theirs."""
    allowance: float
    """What unequal variances added to one over the degrees of freedom; in a joint test, the most in any direction."""
    reduction: float
    """The factor by which unequal variances divided the z of the strongest probes."""
    suspect_samples: Sequence[str]
    """The samples or subjects that look mislabelled, if there are any."""

    # Tools of regions.
    region: str | Sequence[str] | None
    blocks: str
    tile_size: int
    rho: float
    max_gap: int | None
    p_cutoff: float
    min_cpgs: int | None
    min_change: float | None
    fingerprint: str
    """A digest of the data that blocks were made from."""

    # Outcomes and cell types.
    event: str
    n_events: int
    fractions: str | Sequence[str]
    cell_type: str

    # Surrogate variables.
    method: str
    batch: str | Sequence[str]
    controls: str | Sequence[str] | None
    tied: Literal["remove", "keep"] | None
    n_sv: int | None

    # Cohorts.
    cohorts: Sequence[str]
    model: str
    empirical_null: bool
    tau2: Literal["REML", "DL"]
    test: Literal["moderated", "adhoc", "z"]
    """How the mean of random effects was tested."""
    discovery: str
    """The contrast of the study whose hits were replicated."""

    # Annotation, gene sets and expression.
    annotated: str | None
    """The result that ``tl.annotate`` has added columns to."""
    annotation_genes: str | None
    annotation_features: Sequence[str]
    gene_sets: str
    n_hit_genes: int
    region_sets: Sequence[str]
    n_loci: int
    expression: str | None
    expression_layer: str | None
    predictor: str
    compare: str | None
    n_untested: int

    # One of several comparisons.
    compared_in: str
    """The result of ``compare_groups`` that lists it."""
    n_comparisons: int
    """Over how many its error rates hold."""

    # null_check.
    checked: str
    n_shuffles: int
    alpha: float


def as_params(entries: Mapping[str, Any]) -> Params:
    """Return a copy of stored entries, or of a tool's own options, as parameters."""
    return cast("Params", dict(entries))
