"""The p-values of single probes that ``rda_region`` lists with their loadings. They are not those of ``ewas``.

``ewas`` ranks a probe among the permuted statistics of all probes, and gets its small p-values from their number. A
given region may hold only a handful of probes. Their pooled permutations would resolve no small p-value, and a probe's
would depend on which other regions were given. So each probe is tested on its own values alone, with no variance prior,
no learnt sample weights and no random numbers. No other number of the result depends on these p-values.
"""

from typing import NamedTuple

from dmrkit._inference.analytic import Analytic
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats


class ProbeTests(NamedTuple):
    """A row for each probe."""

    estimate: Floats
    """Probes x tested terms."""
    beta_estimate: Floats
    """The same coefficients for the betas."""
    log_p: Floats


def each_probe_alone(model: Model, values: Floats, betas: Floats | None, *, calibrated: bool) -> ProbeTests:
    """Test each row of ``values`` by the F test or, if ``calibrated``, by the weaker of that and a robust test."""
    tests = Analytic(model, calibrated)
    fit = tests.fit(values, betas)
    return ProbeTests(fit.estimate, fit.beta_estimate, tests.test(fit).log_p)
