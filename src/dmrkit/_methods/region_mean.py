"""A region's mean or median, taken for one probe (Wang et al. 2012)."""

from dataclasses import dataclass
from typing import Literal

from dmrkit._core.results import Result
from dmrkit._core.values import Chunk
from dmrkit._inference.single import Rows
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.values import CLIP, m_values
from dmrkit._methods.shared.given import Given, GivenLike
from dmrkit._methods.shared.means import m_value_means, predict_missing, summarise
from dmrkit._methods.shared.moderated import Moderated
from dmrkit._utils.checks import check_choice


@dataclass(kw_only=True)
class RegionMean(Moderated):
    """Test the mean or median beta of each given region like a single probe, as IMA does (Wang et al. 2012).

    The test is that of :func:`ewas`. By default a missing value is predicted from the other samples, so that it
    does not bias a sample's summary. With ``inference="published"``, it is left out.

    Parameters
    ----------
    summary
        ``"mean"`` or ``"median"``: how a region's betas become one value for each sample.

    Returns
    -------
    {given_written} The other columns are those of :func:`ewas`, for the M-value of the summary.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.region_mean(adata, "group", region=["chr1:1-25,000", "chr5:22,000-25,000"])  # or region="gene"
    >>> dk.get.regions(adata, "region_mean", alpha=0.01)[["Chromosome", "n_cpgs", "delta_beta"]].round(1)
      Chromosome  n_cpgs  delta_beta
    1       chr5      12         0.1
    """

    name = "region_mean"
    citation = "IMA's region means (Wang et al. 2012, doi:10.1093/bioinformatics/bts013)"
    key_added: str = "region_mean"
    region: GivenLike
    summary: Literal["mean", "median"] = "mean"

    def _summaries(self, chunk: Chunk, *, with_effect: bool) -> Floats:
        """Return regions x samples of mean or median betas."""
        values = chunk.betas
        if self.calibrated:
            values = predict_missing(self.model, values, with_effect=with_effect)
        summaries = summarise(values, chunk.betas, chunk.bounds, median=self.summary == "median")
        # A prediction can lie outside the range of betas.
        return summaries if self.values.scale == "linear" else summaries.clip(CLIP, 1 - CLIP)

    def _scores(self, chunk: Chunk) -> Rows:
        if chunk.reads:
            return m_value_means(self.model, chunk)
        summaries = self._summaries(chunk, with_effect=True)
        linear = self.values.scale == "linear"
        tested = None
        if self.calibrated and self.summary == "mean":
            tested = m_value_means(self.model, chunk).values
        elif self.calibrated:
            medians = self._summaries(chunk, with_effect=False)
            tested = medians if linear else m_values(medians)
        if linear:
            return Rows(summaries, stand_in=tested)
        return Rows(m_values(summaries), summaries, stand_in=tested)

    def compute(self) -> Result:
        check_choice("summary", self.summary, ("mean", "median"))
        if self.summary == "median" and self.values.coverage is not None:
            raise ValueError("The median of proportions depends on their depth. With counts, use summary='mean'.")
        given = Given(self, self.region)
        # IMA takes whatever values a sample has. A probe that a whole group lacks would only dilute the others.
        as_published = not self.calibrated and self.values.coverage is None
        given.keep_observed(self, None if as_published else self.model)
        tests, details = self.moderated_tests(given.columns, self._scores, given.bounds)
        return given.result(tests, members=given.members, **details)
