"""A call that names a variable: its design, and the values of that design's samples."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dmrkit._core.call import OnValues
from dmrkit._core.container import Data, Samples
from dmrkit._core.depth import check_joined_sites
from dmrkit._core.values import Values
from dmrkit._design.design import Contrast, Design, Level, build_design, level_of
from dmrkit._design.terms import Names
from dmrkit._utils.log import logger

_FEW_SUBJECTS = 8


@dataclass
class Study(OnValues):
    """The arguments that say what is compared with what."""

    variable: Names
    _: KW_ONLY
    covariates: Names = ()
    group: object = None
    reference: object = None
    subject: str | None = None
    comparison: Level | None = None

    @classmethod
    def again(cls, adata: Data, params: Mapping[str, Any], **changes: Any) -> Self:
        """Return the call that a stored result came from, with the comparison that it made."""
        return super().again(adata, params, comparison=level_of(params["comparison"]), **changes)

    @property
    def calibrated(self) -> bool:
        """Whether p-values have to hold their error rate."""
        return True

    @property
    def samples(self) -> Samples:
        """Where the variable and the covariates are looked up."""
        return Samples(self.data, self.adata)

    def design_options(self) -> dict[str, Any]:
        """Return any further arguments of :func:`build_design`."""
        return {}

    @cached_property
    def design(self) -> Design:
        """The checked model."""
        if not self.adata.n_obs:
            raise ValueError(f"{self.name} needs the samples' values. On summary statistics, use combp or dmrcate.")
        if self.variable is None:
            raise ValueError("Name the variable to test: a column of obs.")
        samples, contrast = self.samples, Contrast(self.group, self.reference)
        options: dict[str, Any] = {"subject": self.subject, "calibrated": self.calibrated} | self.design_options()
        options["empty"] = Values(self.adata, self.layer, self.scale, np.arange(self.adata.n_obs)).empty_samples()
        design = build_design(samples, self.variable, self.covariates, contrast, comparison=self.comparison, **options)
        self.params |= design.describe(self.adata.obs_names) | {"terms": design.terms}
        logger.debug(
            "%s: %s, comparing %s (%d samples).", self.name, design.contrast, design.comparison, len(design.rows)
        )
        n_subjects = len(design.variables) if design.pools is not None else len(design.model.subjects) - 1
        if self.calibrated and 0 < n_subjects < _FEW_SUBJECTS:
            logger.warning(
                "The evidence comes from %d subjects, however many samples they gave, so few effects can be "
                "significant.",
                n_subjects,
            )
        return design

    @cached_property
    def values(self) -> Values:
        """The design's samples."""
        design = self.design
        model = design.model if design.comparison == "within subjects" else design.independent
        values = Values(self.adata, self.layer, self.scale, design.rows, design.pools, model)
        if values.coverage is not None:
            check_joined_sites(self.adata)
            self.params["dispersion"] = values.dispersion
        self.params["scale"] = values.scale
        return values

    def require_one_term(self) -> None:
        """Raise for a joint test."""
        if len(self.design.terms) > 1:
            raise ValueError(
                f"{self.name} tests one term, but this is a joint test of {self.design.contrast}. Pick a contrast with "
                "group= and reference=, or use gbdmr, ewas or rda_region."
            )
