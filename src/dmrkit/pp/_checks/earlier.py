"""What an earlier check of a study found. Filters drop probes that some checks need, so those cannot be repeated."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._kernels.jit import Floats
from dmrkit.pp._checks.findings import KEY, Finding

_WITHOUT_DETAILS = "earlier check"
_OF_PROBES = ("missing", "failed detection")


class Earlier(NamedTuple):
    """The stored check, which is empty if there was none."""

    findings: list[Finding]
    metrics: pd.DataFrame
    densities: Floats
    """A row for each sample of ``metrics``."""
    person: str
    """The column that said whose each sample is, or nothing."""
    n_probes: int

    @classmethod
    def of(cls, adata: AnnData) -> Self:
        """Read it from a study."""
        if KEY not in adata.uns:
            return cls([], pd.DataFrame(index=adata.obs_names[:0]), np.empty((0, 0)), "", 0)
        stored = adata.uns[KEY]
        return cls(
            findings=[Finding(*row) for row in stored["findings"].astype("str").to_numpy()],
            metrics=pd.DataFrame(stored["metrics"]),
            densities=np.asarray(stored["densities"]),
            person=str(stored.get("person", "")),
            n_probes=int(stored.get("n_probes", 0)),
        )

    def measures(self, names: list[str], samples: pd.Index) -> pd.DataFrame:
        """Return those of some metrics that were measured, for some samples."""
        return self.metrics.filter(names).reindex(samples).dropna(axis=1, how="all")

    def found(self, checks: Collection[str], samples: pd.Index) -> list[Finding]:
        """Return the findings of some checks in some samples."""
        return [finding for finding in self.findings if finding.check in checks and finding.sample in samples]

    def hidden_by_filters(self, adata: AnnData, samples: pd.Index) -> list[Finding]:
        """Flag those of some samples that failed for their probes, if probes have been dropped since."""
        if adata.n_vars >= self.n_probes:
            return []
        note = ", before probes were filtered"
        return [
            finding._replace(outcome="flagged", detail=finding.detail.removesuffix(note) + note)
            for finding in self.found(_OF_PROBES, samples)
        ]

    def lost_in_a_join(self, adata: AnnData, samples: pd.Index) -> list[Finding]:
        """Flag those of some samples whose outcome in ``obs`` is all that a join has left of their findings."""
        if "qc_outcome" not in adata.obs:
            return []
        doubtful = samples[pd.Series(adata.obs["qc_outcome"])[samples].isin(["flagged", "failed"])]
        explained = {finding.sample for finding in self.findings if finding.check != _WITHOUT_DETAILS}
        detail = "did not pass before the study was joined; delete obs['qc_outcome'] once that is settled"
        return [Finding(sample, "flagged", _WITHOUT_DETAILS, detail) for sample in doubtful if sample not in explained]

    def dropped(self, adata: AnnData) -> pd.Index:
        """Return the samples that were checked, and have been dropped by a check or a filter."""
        listed = getattr(adata.uns.get("dropped_samples"), "index", [])
        checked = self.metrics.index
        return checked[checked.isin(listed) & ~checked.isin(adata.obs_names)]
