"""What every association tool does before and after its own work."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dmrkit._core.chunks import n_threads, some_columns, walk
from dmrkit._core.container import Data, Samples, modality, placed_var
from dmrkit._core.results import check_free, check_key, store
from dmrkit._core.values import Chunk, Values
from dmrkit._design.design import build_design
from dmrkit._design.provenance import describe_inputs, source_of
from dmrkit._genome.coordinates import Genome
from dmrkit._inference.analytic import DEFAULT_PERMUTATIONS, Inference, is_small
from dmrkit._inference.permutations import Permutations, mirror_within
from dmrkit._inference.resampling import Deviates, refits
from dmrkit._inference.strata import Strata
from dmrkit._inference.tails import ALPHA
from dmrkit._inference.variance_ratios import group_spreads
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.checks import check_choice, check_count, check_unique
from dmrkit._utils.log import logger

_N_SAMPLED = 2000
_FEW_SUBJECTS = 8

type Seed = int | np.random.Generator | None


def as_seed(rng: Seed) -> int:
    """Return an integer that can be stored and gives the same result again."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    check_count("rng", rng, 0)
    return int(rng)


def check_inference(arguments: Mapping[str, Any]) -> bool:
    """Check the arguments that say how p-values are made, and return whether they are to be calibrated."""
    check_choice("inference", arguments["inference"], ("calibrated", "published"))
    check_choice("correction", arguments.get("correction", "bonferroni"), ("bonferroni", "fdr_bh"))
    if arguments.get("n_perms") is not None:
        check_count("n_perms", arguments["n_perms"], 1)
    return bool(arguments["inference"] == "calibrated")


class Tool:
    """One call of a tool: its checked arguments, the object that it works on, and the way to store its result."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name = name
        self.params: dict[str, Any] = {"tool": name} | {key: value for key, value in arguments.items() if key != "data"}
        n_threads(arguments["n_jobs"])
        self.data: Data = arguments["data"]
        self.adata = modality(self.data, arguments["mod"], arguments.get("key"))
        if "key_added" in arguments:
            check_key(arguments["key_added"])
            check_free(self.adata, arguments["key_added"], name)
        check_unique(self.adata.obs_names, "Sample ids (obs_names)")
        check_unique(self.adata.var_names, "Probe ids (var_names)")

    @cached_property
    def genome(self) -> Genome:
        """The probes that can be part of a region."""
        genome = Genome.of(placed_var(self.adata))
        self.params["n_without_coordinates"] = unplaced = self.adata.n_vars - len(genome.columns)
        if unplaced:
            logger.warning("Leaving out %d probes without coordinates.", unplaced)
        return genome

    def store(self, probes: pd.DataFrame | None, **entries: Any) -> Data | None:
        """Write the result, to a copy if one was asked for."""
        data = self.data.copy() if self.params["copy"] else self.data
        adata = modality(data, self.params["mod"], self.params.get("key"))
        entries |= source_of(adata, self.params.get("key"))
        store(adata, self.params["key_added"], self.params, probes, **entries)
        return data if self.params["copy"] else None


class Analysis(Tool):
    """A call of a tool with the shared signature of association tests."""

    def __init__(self, name: str, arguments: Mapping[str, Any], *, correlated: bool = False) -> None:
        super().__init__(name, arguments)
        self.calibrated, self.n_perms = check_inference(arguments), arguments.get("n_perms") or DEFAULT_PERMUTATIONS
        if not self.adata.n_obs:
            raise ValueError(f"{name} needs the samples' values. On summary statistics, use combp or dmrcate.")
        if arguments["variable"] is None:
            raise ValueError("Name the variable to test: a column of obs.")
        self.design = design = build_design(
            Samples(self.data, self.adata),
            arguments["variable"],
            arguments["covariates"],
            **{option: arguments.get(option) for option in ("group", "reference", "subject", "weights")},
            calibrated=self.calibrated,
            correlated=correlated,
            screen=True,
        )
        self.values = Values(self.adata, arguments["layer"], arguments["scale"], design.rows, design.pools)
        names = self.adata.obs_names
        self.params |= {
            "covariates": design.covariates,
            "rng": as_seed(arguments["rng"]),
            "scale": self.values.scale,
            "contrast": design.contrast,
            "terms": design.terms,
            "comparison": design.comparison,
            "samples_used": names[np.sort(design.rows)],
            "samples_dropped": names.delete(design.rows),
        }
        logger.info("%s: %s, comparing %s (%d samples).", name, design.contrast, design.comparison, len(design.rows))
        n_subjects = len(design.variables) if design.pools is not None else len(design.model.subjects) - 1
        if self.calibrated and 0 < n_subjects < _FEW_SUBJECTS:
            logger.warning(
                "The evidence comes from %d subjects, however many samples they gave, so few effects can be "
                "significant.",
                n_subjects,
            )

    def require_one_term(self) -> None:
        """Raise for a joint test."""
        if len(self.design.terms) > 1:
            raise ValueError(
                f"{self.name} tests one term, but this is a joint test of {self.design.contrast}. Pick a contrast with "
                "group= and reference=, or use gbdmr, ewas or rda_region."
            )

    def permutations(
        self, n_perms: int, n_tests: int = 1, mirror: Ints | None = None, strata: Strata | None = None
    ) -> Permutations:
        """Return the design's permutations, and warn if no p-value from them survives correction for ``n_tests``."""
        permutations = Permutations(self.design.model, n_perms, self.params["rng"], mirror, strata)
        smallest = permutations.smallest_p
        self.params |= {"n_arrangements": len(permutations), "smallest_p": smallest}
        if smallest * n_tests >= ALPHA:
            logger.warning(
                "The smallest p-value that %d arrangements of the samples can reach is %.3g, so no family-wise padj "
                "can be below %g. %s",
                len(permutations),
                smallest,
                ALPHA,
                "This design has no more." if permutations.complete else "Raise n_perms, if the design has more.",
            )
        return permutations

    def inference(self, n_tests: int | None = None) -> Inference:
        """Choose how a genome-wide tool gets its p-values, by default for as many tests as there are probes."""
        model = self.design.model
        self.refuse_permutations()
        if self.calibrated and (self.params["n_perms"] is not None or is_small(model, n_tests or self.adata.n_vars)):
            return Inference(self._with_spreads(), True, self.permutations(self.n_perms, mirror=mirror_within(model)))
        self.params["null"] = "calibrated tails" if self.calibrated else "published"
        return Inference(model, self.calibrated)

    def refuse_permutations(self) -> None:
        """Raise if ``n_perms`` was given to a published method that has no use for it."""
        if not self.calibrated and self.params["n_perms"] is not None:
            raise ValueError(
                f"{self.name} as published does not permute. Drop n_perms=, or use inference='calibrated'."
            )

    def deviates(self) -> Deviates:
        """Prepare to permute the whole genome. As published, nothing allows for unequal variances."""
        model = self.design.model
        if not self.calibrated:
            self.params["null"] = "published"
            return Deviates(model, Permutations(model, self.n_perms, self.params["rng"]))
        strata = None if refits(model) else Strata.of(model)
        permutations = self.permutations(self.n_perms, mirror=mirror_within(model), strata=strata)
        return Deviates(self._with_spreads(), permutations)

    def _with_spreads(self) -> Model:
        """Return the model for permuting the genome, which knows how much more one group varies."""
        spreads = group_spreads(self.design.model, self._some_probes())
        self.params |= {"null": "permutations", "spread_ratio": spreads.max() / spreads.min()}
        return self.design.model._replace(spreads=spreads)

    def _some_probes(self) -> Floats:
        """Return the M-values of some probes."""
        return self.walk(some_columns(self.adata.var_names, _N_SAMPLED), lambda chunk: chunk.m_values)

    def walk[T](self, columns: Ints, work: Callable[[Chunk], T], bounds: Ints | None = None, **options: Any) -> T:
        """Apply ``work`` to chunks of the probes at ``columns``, on the design's samples."""
        return walk(self.values, columns, work, label=self.name, n_jobs=self.params["n_jobs"], bounds=bounds, **options)

    def store(self, probes: pd.DataFrame | None, **entries: Any) -> Data | None:
        """Write the result, and log what was found."""
        assert probes is not None
        self.params["n_clipped"] = n_clipped = int(self.values.clipped.sum())
        if n_clipped:
            logger.info("Clipped %d beta values to [0.001, 0.999].", n_clipped)
        tests, unit = (entries["regions"], "regions") if "regions" in entries else (probes, "probes")
        logger.info(
            "%s: %d of %d %s have padj < %g.", self.name, (tests["padj"] < ALPHA).sum(), len(tests), unit, ALPHA
        )
        return super().store(probes, **entries, inputs=describe_inputs(self.data, self.adata, self.params))
