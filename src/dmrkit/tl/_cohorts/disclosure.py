"""The one rule for all that a cohort shares: no number may rest on fewer than five people.

Numbers can be subtracted from one another. An effect is adjusted for the covariates and a mean is not, so together they
show the values of a covariate's rare level; the overall mean less those of the large levels shows a small one's. Hence
the two verdicts on each probe.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._analysis.study import Study
from dmrkit._core.group_means import sample_betas
from dmrkit._core.params import Params
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design
from dmrkit._design.terms import read_side
from dmrkit._genome.probe_ids import is_snp
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import run_ids
from dmrkit._kernels.values import CLIP
from dmrkit._utils.log import logger
from dmrkit._utils.text import label, listing

SMALLEST_GROUP = 5
"""A summary has up to seven numbers about two groups' values, which could be solved for two groups of three."""
# A sample with a leverage above this has a term of the model nearly to itself, as an extreme outlier has.
_MOST_LEVERAGE = 0.9
# Above this, the adjusted effect less the unadjusted one shows much of one sample's value.
_HIGH_LEVERAGE = 0.7
# The shares of an effect's weight that may not lie with too few people: for its test, and for unadjusted numbers.
_NEARLY_ALL = 0.99
_MOST = 0.9


class Verdict(NamedTuple):
    """What may be shared of each probe."""

    test: Bools
    """Its test and its overall mean: every group that is compared is large enough."""
    unadjusted: Bools
    """Also its means by level, SDs and raw correlations: every other group of the model is large enough, or absent."""


def shared_params(study: Study) -> Params:
    """Return the only parameters that leave a cohort. ``study.params`` must not: it names the samples."""
    design = study.design
    return {
        "tool": study.tool,
        "contrast": design.contrast,
        "covariates": design.covariates,
        "comparison": design.comparison,
        "scale": study.values.scale,
        "inference": study.procedure.inference,
        "n_samples": len(design.rows),
    }


def without_genotypes(ids: pd.Index, columns: Ints) -> Ints:
    """Return ``columns`` of ``var`` without the probes of SNPs and of EPIC v2's nucleotide variants."""
    genotypes = is_snp(ids) | np.asarray(ids.astype("str").str.match(r"nv[-_.\d]"))
    if genotypes.all():
        raise ValueError("All of these probes measure genotypes, which a summary must not hold.")
    n_left_out = genotypes[columns].sum()
    if n_left_out:
        logger.info("Leaving out %d probes that measure genotypes.", n_left_out)
    return columns[~genotypes[columns]]


def _levels(table: pd.DataFrame) -> dict[str, Bools]:
    """Return the samples of each level of the columns that are factors, or have only two values."""
    groups: dict[str, Bools] = {}
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column) or column.nunique() <= 2:
            groups |= {f"{name} = {label(level)}": (column == level).to_numpy(bool) for level in column.unique()}
    return groups


def _exceptions(term: Floats) -> Bools:
    """Return the samples that differ from a term's most common value, as the exposed do in a dose that is mostly 0."""
    rounded = np.round(term / (np.ptp(term) or 1), 9)
    _, value, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    return np.asarray(value != counts.argmax())


def _leverages(model: Model, terms: slice) -> Floats:
    """Return each sample's leverage on some terms, given those before them."""
    return np.asarray((complete_basis(model).q[terms] ** 2).sum(axis=0))


def _carriers(model: Model, share: float) -> dict[str, Bools]:
    """Return the fewest samples that have this share of the effect's weight, on each of its sides.

    Covariates can leave that to a few of a large group, as when only two cases share a plate with the controls.
    """
    # The estimate is in proportion to the sum of these weights times the samples' values.
    weights = complete_basis(model).q[-1]
    groups = {}
    for side, sign in (("upper", 1), ("lower", -1)):
        on_side = (sign * weights).clip(0).round(9)
        descending = np.sort(on_side)[::-1]
        least = descending[np.searchsorted(descending.cumsum(), share * on_side.sum())]
        groups[f"those on the {side} side of the effect, given the covariates"] = on_side >= least
    return groups


def _compared_groups(design: Design, variables: pd.DataFrame) -> dict[str, Bools]:
    """Return the groups of samples that the tested effect rests on."""
    tested = design.independent.columns[-1]
    groups = _levels(variables)
    if variables.shape[1] == 1 and len(groups) > 2:
        # Of several levels, one is compared with the reference.
        reference = f"{variables.columns[0]} = {design.variables.iloc[:, 0].cat.categories[0]}"
        groups = {name: has for name, has in groups.items() if name == reference or tested[has].min() > tested.min()}
    groups["those in which the variable has another than its usual value"] = _exceptions(tested)
    if variables.shape[1] > 1:
        for cell in np.unique(design.groups):
            groups[f"combination {cell + 1} of the variables' levels"] = design.groups == cell
    extreme = _leverages(design.independent, slice(-1, None)) > _MOST_LEVERAGE
    if extreme.any():
        groups["those with an extreme value of the variable"] = extreme
    return groups | _carriers(design.independent, _NEARLY_ALL)


def _other_groups(design: Design, columns: pd.DataFrame) -> dict[str, Bools]:
    """Return the groups of samples that the model fits apart from the others."""
    model = design.independent
    groups = _levels(columns)
    for j, term in enumerate(model.columns):
        groups[f"those who differ in term {j} of the model"] = _exceptions(term)
    groups["those with extreme values of the covariates"] = _leverages(model, slice(None)) > _HIGH_LEVERAGE
    return groups | _carriers(model, _MOST)


def _seen(chunk: Chunk) -> Floats:
    """Return probes x samples: 1 where there is a value, and else 0."""
    betas, _ = sample_betas(chunk)
    return (~np.isnan(betas)).astype(float)


def _has_rare_value(codes: Ints) -> Bools:
    """Say for each row of probes x people whether too few people share one of its codes other than 0."""
    pairs = pd.DataFrame({"probe": np.nonzero(codes)[0], "code": codes[codes != 0]})
    counts = pairs.value_counts().reset_index()
    return np.isin(np.arange(len(codes)), counts["probe"][counts["count"] < SMALLEST_GROUP])


@dataclass(frozen=True)
class Groups:
    """The groups of a design, as samples x groups, and whose samples they are."""

    compared: pd.DataFrame
    """The groups that the tested effect rests on."""
    others: pd.DataFrame
    """All groups that the model fits apart from the rest."""
    levels: pd.DataFrame
    """The levels of the variable, which have means and SDs of their own."""
    first_samples: Ints
    """Where each person's samples start."""
    within_people: bool
    """Whether only people with several samples count in the test."""
    with_means: bool
    """Whether the summary gives mean betas."""

    @classmethod
    def of(cls, study: Study, *, with_means: bool) -> Self:
        """Find a study's groups, and raise if one that is compared is too small at every probe."""
        study.require_one_term()
        design = study.design
        samples = study.source.samples
        variables = read_side(samples, study.question.variable).table.iloc[design.rows]
        covariates = read_side(samples, design.covariates).table.iloc[design.rows]
        if variables.shape[1] == 1 and design.variables.iloc[:, 0].dtype == "category":
            # With the levels as the design names them.
            variables = design.row_variables
        bounds = design.model.subjects if design.pools is None else design.pools.bounds
        groups = cls(
            compared=pd.DataFrame(_compared_groups(design, variables)),
            others=pd.DataFrame(_other_groups(design, pd.concat([variables, covariates], axis=1))),
            levels=pd.DataFrame(_levels(variables)),
            first_samples=bounds[:-1] if len(bounds) else np.arange(len(design.rows)),
            within_people=design.comparison == "within subjects",
            with_means=with_means,
        )

        small = groups.too_small(groups.compared)
        if small:
            raise ValueError(
                f"A summary of fewer than {SMALLEST_GROUP} people would give away their values, and this effect rests "
                f"on so few: {small[0]}. Merge small levels, or compare larger ones with group= and reference=. "
                "Studies that need not be sent away can be combined as they are: run ewas in each, then meta."
            )
        small = groups.too_small(groups.others)
        if small:
            logger.warning(
                "Unadjusted means, SDs and correlations are withheld, since they would give away the values of a group "
                "of fewer than %d people: %s. The tests are complete.",
                SMALLEST_GROUP,
                listing(small, limit=1),
            )
        return groups

    def _per_person(self, values: Floats) -> Floats:
        """Sum probes x samples over each person's samples."""
        if len(self.first_samples) == values.shape[1]:
            return values
        return np.add.reduceat(values, self.first_samples, axis=1)

    def _sizes(self, seen: Floats, groups: pd.DataFrame) -> Floats:
        """Return probes x groups: how many people have a value."""
        members = groups.to_numpy(float)
        if len(self.first_samples) == len(members):
            return seen @ members
        return np.stack([np.count_nonzero(self._per_person(seen * group), axis=1) for group in members.T], axis=1)

    def too_small(self, groups: pd.DataFrame) -> list[str]:
        """Return the names of the groups that have some people, but too few."""
        sizes = self._sizes(np.ones((1, len(groups))), groups)[0]
        return list(groups.columns[(sizes > 0) & (sizes < SMALLEST_GROUP)])

    def people_seen(self, chunk: Chunk) -> Floats:
        """Return probes x people: 1 for those who have a value, and else 0."""
        return self._per_person(_seen(chunk)).clip(max=1)

    def _has_few_exceptions(self, betas: Floats, group: Bools) -> Bools:
        """Say at which probes some of a group, but too few, differ from a lowest or highest value that others share."""
        found = np.zeros(len(betas), bool)
        own = np.compress(group, betas, axis=1)
        for extreme in (np.fmin, np.fmax):
            usual = extreme.reduce(own, axis=1, keepdims=True)
            # Without a mean, nobody can tell what the usual value is, unless it is 0 or 1.
            knowable = self.with_means | (usual[:, 0] <= CLIP) | (usual[:, 0] >= 1 - CLIP)
            shared = np.flatnonzero(knowable & (np.count_nonzero(own == usual, axis=1) > 1))
            differs = (np.abs(betas[shared] - usual[shared]) > 0) & group
            n_others = np.count_nonzero(self._per_person(differs.astype(float)), axis=1)
            found[shared] |= (n_others > 0) & (n_others < SMALLEST_GROUP)
        return found

    def _sample_patterns(self, seen: Floats) -> Ints:
        """Return probes x people: a code with a digit for a person's number of samples, in all and in each group."""
        # In base 64, a float holds eight digits exactly. Further groups share them.
        place_values = 64.0 ** (1 + np.arange(self.compared.shape[1]) % 7)
        sample_codes = 1 + self.compared.to_numpy(float) @ place_values
        return self._per_person(seen * sample_codes).astype(np.int64)

    def judge(self, chunk: Chunk, residual_df: Floats) -> Verdict:
        """Apply the rule to the people who have a value at each probe."""
        seen = _seen(chunk)
        informative = seen
        if self.within_people:
            person = run_ids(np.r_[self.first_samples, seen.shape[1]])
            informative = seen * (self._per_person(seen) > 1)[:, person]
        test = (self._sizes(informative, self.compared) >= SMALLEST_GROUP).all(axis=1)
        # Five pairs leave four degrees of freedom. With fewer, the covariates have taken the other people's.
        test &= residual_df >= SMALLEST_GROUP - 1

        # Counts are often 0 or 1 in nearly everyone. A mean then is the few others' values, and an SD shows how few.
        betas, _ = sample_betas(chunk)
        test &= ~self._has_few_exceptions(betas, np.ones(betas.shape[1], bool))

        sizes = self._sizes(seen, self.others)
        unadjusted = test & ((sizes == 0) | (sizes >= SMALLEST_GROUP)).all(axis=1)
        for level in self.levels.to_numpy().T:
            unadjusted &= ~self._has_few_exceptions(betas, level)
        if len(self.first_samples) < seen.shape[1]:
            # A mean counts every sample alike, and the test does not. So people with an odd set of samples, such as
            # half a pair, are a group too.
            unadjusted &= ~_has_rare_value(self._sample_patterns(seen))
        return Verdict(test, unadjusted)
