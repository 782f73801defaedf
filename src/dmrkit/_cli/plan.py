"""What a command is to do with a study."""

import math
from argparse import Namespace
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from dmrkit._analysis import registry
from dmrkit._analysis.arguments import Inference
from dmrkit._cli.contrast import parse_contrast
from dmrkit._design.contrasts import Contrast, check_weights
from dmrkit._design.design import Level
from dmrkit._design.formulas import parse
from dmrkit._inference.tails import Correction
from dmrkit._utils.checks import check_between, check_choice, check_count
from dmrkit.io._annotation.gene_sets import GeneSets, is_collection, read_gene_sets
from dmrkit.pp._confounders.surrogates import Tied

_RATES: dict[str | None, Correction] = {"fwer": "bonferroni", "fdr": "fdr_bh"}


def methods_with(argument: str) -> list[str]:
    """Return the methods that take an argument."""
    return [name for name, method in registry.tools("method").items() if argument in method.arguments]


@dataclass(frozen=True)
class Plan:
    """The names are those of the command's options."""

    variable: str | None
    covariates: list[str] = field(default_factory=list)
    factor: list[str] = field(default_factory=list)
    group: str | None = None
    reference: str | None = None
    contrast: str | None = None
    all_groups: bool = False
    min_delta: float | None = None
    subject: str | None = None
    comparison: Level | None = None
    cell_fractions: str | None = None
    sva: bool = False
    n_sv: int | None = None
    batch: list[str] = field(default_factory=list)
    controls: str | None = None
    tied: Tied | None = None
    sex: str | None = None
    person: str | None = None
    drop: Literal["none", "failed", "flagged"] | None = None
    normalize: list[str] | None = None
    max_missing: float | None = None
    drop_sex: bool = False
    mask: str | None = None
    trim: float | None = None
    methods: list[str] = field(default_factory=list)
    region: list[str] = field(default_factory=list)
    inference: Inference = "calibrated"
    error_rate: str | None = None
    alpha: float = 0.05
    genes: str | None = None
    islands: str | None = None
    features: str | None = None
    promoter: tuple[int, int] | None = None
    gene_sets: GeneSets | None = None
    bed_sets: str | None = None
    seed: int = 0
    jobs: int | None = None

    @classmethod
    def of(cls, options: Namespace) -> Self:
        """Take the options that a command has."""
        known = {each.name for each in fields(cls)}
        given: dict[str, Any] = {name: value for name, value in vars(options).items() if name in known}
        return cls(given.pop("variable", None), **given)

    def __post_init__(self) -> None:
        """Raise for what is wrong whatever the study, before it is read."""
        check_between("--alpha", self.alpha, 1e-300, 1)
        check_between("--max-missing", self.max_missing or 0, 0, 1)
        check_between("--trim", self.trim or 0, 0, 1e9)
        check_count("--n-sv", self.n_sv or 0, 0)
        known = registry.tools("method")
        for method in self.methods:
            check_choice("--methods", method, known)
            if "region" in known[method].arguments and not self.region:
                raise ValueError(f"{method} tests given regions. Name them with --region.")
        for step in self.normalize or []:
            check_choice("--normalize", step, ("type2", "functional", "quantile", "none"))
        self._check_question()
        if not self.sva and (self.batch or self.controls or self.tied or self.n_sv is not None):
            raise ValueError(
                "--n-sv, --batch, --controls and --tied are options of --sva. Add that, or use --covariates."
            )
        for path in (self.genes, self.islands, self.features, self.bed_sets):
            if path is not None and not Path(path).expanduser().exists():
                raise FileNotFoundError(f"There is no file {path}.")
        # Which of a collection's files is needed depends on the study's species.
        if self.gene_sets is not None and not is_collection(self.gene_sets):
            read_gene_sets(self.gene_sets)

    def _check_question(self) -> None:
        for name in [self.variable or "", *self.covariates]:
            if name.startswith("~"):
                parse(name)
        if self.all_groups and (self.group is not None or self.contrast is not None):
            raise ValueError("--all-groups compares every level, so it takes neither --group nor --contrast.")
        check_weights(Contrast(self.group, self.reference, self.weights))
        if self.min_delta is None:
            return
        check_between("--min-delta", self.min_delta, 0, math.inf)
        able = methods_with("min_delta")
        for method in self.methods:
            if method not in able:
                raise ValueError(
                    f"{method} cannot test the size of a change. With --min-delta, choose --methods among "
                    f"{', '.join(able)}."
                )
        if self.region and not set(self.methods) & set(methods_with("region")):
            raise ValueError(
                "RDA, which --region runs, cannot test the size of a change. With --min-delta, add --methods "
                "region_mean to test those regions."
            )

    @property
    def weights(self) -> dict[str, float] | None:
        """The levels' weights in ``--contrast``."""
        return None if self.contrast is None else parse_contrast(self.contrast)

    def some(self, *names: str) -> dict[str, Any]:
        """Return options that a function takes under the same names."""
        return {name: getattr(self, name) for name in names}

    @property
    def correction(self) -> dict[str, Any]:
        """The argument for the error rate, if the user chose one."""
        return {"correction": _RATES[self.error_rate]} if self.error_rate else {}
