"""The arguments that all tests of a variable share: what is compared, and how the p-values are made."""

from dataclasses import dataclass
from typing import Literal, Self

from dmrkit._core.params import Params
from dmrkit._design.contrasts import Contrast
from dmrkit._design.design import Level, level_of
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.tails import Correction
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit._utils.text import label

type Inference = Literal["calibrated", "published"]


def check_inference(inference: str, correction: str | None = None) -> bool:
    """Check the arguments that say how p-values are made, and return whether they are to be calibrated."""
    check_choice("inference", inference, ("calibrated", "published"))
    if correction is not None:
        check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    return inference == "calibrated"


def require_calibrated(tool: str, inference: str) -> None:
    """Raise for ``"published"``, in a method that is dmrkit's own."""
    if not check_inference(inference):
        raise ValueError(f"{tool} is dmrkit's own method, and has no published form. Use inference='calibrated'.")


def stored_weights(params: Params) -> LevelWeights | None:
    """Return the ``contrast=`` that a result was made with."""
    if "level_weights" not in params:
        return None
    entries = (str(entry).rpartition("=") for entry in params["level_weights"])
    return {level: float(weight) for level, _, weight in entries}


@dataclass(frozen=True)
class Question:
    """What is compared with what."""

    variable: Names | None
    covariates: Names = ()
    group: object = None
    reference: object = None
    subject: str | None = None
    comparison: Level | None = None
    contrast: LevelWeights | None = None

    @classmethod
    def of(cls, params: Params) -> Self:
        """Return the question that a stored result answers."""
        return cls(
            params["variable"],
            params["covariates"],
            params.get("group"),
            params.get("reference"),
            params.get("subject"),
            level_of(params["comparison"]),
            stored_weights(params),
        )

    @property
    def levels(self) -> Contrast:
        """The arguments that say which of the variable's levels are compared."""
        return Contrast(self.group, self.reference, self.contrast)

    @property
    def params(self) -> Params:
        """The arguments, as they are stored. The design says which comparison was made."""
        params: Params = {
            "variable": self.variable,
            "covariates": self.covariates,
            "group": self.group,
            "reference": self.reference,
            "subject": self.subject,
        }
        if self.contrast is not None:
            # A level cannot be a key, since it may have a slash.
            params["level_weights"] = [f"{label(level)}={float(weight)}" for level, weight in self.contrast.items()]
        return params


class Procedure:
    """How the p-values are made, and which error rate ``padj`` is."""

    def __init__(
        self,
        inference: Inference = "calibrated",
        correction: Correction | None = None,
        n_perms: int | None = None,
        rng: Seed = 0,
    ) -> None:
        self.calibrated = check_inference(inference, correction)
        self.inference = inference
        self.correction = correction
        self.seed = as_seed(rng)
        if n_perms is not None:
            check_count("n_perms", n_perms, 1)
        self.n_perms = n_perms

    @property
    def params(self) -> Params:
        """The arguments, as they are stored. The study says which correction was applied."""
        return {
            "inference": self.inference,
            "n_perms": self.n_perms,
            "rng": self.seed,
            "null": "permutations" if self.calibrated else "published",
        }

    def refuse_permutations_if_published(self, tool: str) -> None:
        """Raise for ``n_perms``, in a tool whose published form does not permute."""
        if self.n_perms is not None and not self.calibrated:
            raise ValueError(f"{tool} as published does not permute. Drop n_perms=, or use inference='calibrated'.")
