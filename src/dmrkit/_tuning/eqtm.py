"""The constants of the calibrated p-values of ``eqtm``.

All were set by judgement. ``benchmarks/eqtm_calibration.py`` measures the false positive rate that they give together.
"""

MAX_SKEWNESS = 0.5
"""Normal scores whose skewness is larger in size are too far from normal for a t tail, and get the saddlepoint's."""

MAX_KURTOSIS = 4.5
"""Normal scores with a larger kurtosis get the saddlepoint's tail too. That of a normal distribution is 3."""

MIN_RELATIVE_SD = 0.1
"""The least SD that the covariates may predict for a residual, relative to the mean over the samples.

The prediction is linear, so it could otherwise be zero or negative, and residuals are divided by it.
"""
