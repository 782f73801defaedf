"""A study whose model is completed from a sample of its probes, and the engine that tests it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from dmrkit._core.sampling import ProbeSample, first_candidates, sample_probes
from dmrkit._core.values import Chunk
from dmrkit._design.study import Study
from dmrkit._inference.consensus import working_correlation
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scheme import calibrated_engine
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import testable

_N_SAMPLED = 1000


@dataclass
class Fitted(Study):
    """What one probe cannot show is learnt from the same probes in any order of the data."""

    needs_coordinates: ClassVar[bool] = True

    def scores(self, chunk: Chunk) -> Floats:
        """Return the probes x samples that the method tests."""
        return chunk.scores

    @property
    def _eligible(self) -> Ints | None:
        return self.places.columns if self.needs_coordinates else None

    @cached_property
    def sampled_columns(self) -> Ints:
        """The positions in ``var`` of the probes that are looked at first. They do not depend on the design."""
        return first_candidates(self.adata.var_names, _N_SAMPLED, self._eligible)

    @cached_property
    def probe_sample(self) -> ProbeSample:
        """Some probes that can be tested. Others would mislead: the only sample of a group has no residual."""

        def read(columns: Ints) -> tuple[Floats, Bools]:
            scores = self.map_chunks(columns, self.scores)
            return scores, testable(self.design.model, scores)

        return sample_probes(self.adata.var_names, _N_SAMPLED, read, self._eligible, self.sampled_columns)

    @property
    def sample(self) -> Floats:
        """Their scores."""
        return self.probe_sample.rows

    @cached_property
    def model(self) -> Model:
        """What regions and estimates come from: the design's model, with any correlation within subjects."""
        model = self.design.model
        if self.design.comparison != "within and between subjects":
            return model
        self.params["correlation"] = correlation = working_correlation(model, self.sample)
        return model._replace(correlation=correlation)

    def make_engine(self, n_perms: int, seed: int) -> Resampling:
        """Return the engine that p-values come from, and record how it was set up."""
        if self.calibrated:
            engine, self.params["sd_ratio"] = calibrated_engine(self.model, self.sample, n_perms, seed, self.n_jobs)
        else:
            engine = Resampling.plain(self.model, n_perms, seed)
        n_repeats, exhausted = engine.resolution
        n_arrangements = engine.n_runs + n_repeats
        self.params |= {"n_arrangements": n_arrangements, "smallest_p": exhausted * n_repeats / n_arrangements}
        return engine
