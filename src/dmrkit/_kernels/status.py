"""Why a probe or a block has no result. Kernels return the codes; users see the labels."""

OK = 0
TOO_FEW = 1
CONSTANT = 2
NOT_ESTIMABLE = 3
PERFECT_FIT = 4
NOT_CONVERGED = 5
NO_COORDINATES = 6
OUTSIDE = 7
INCOMPLETE = 8

LABELS = (
    "ok",
    "too few samples",
    "constant",
    "not estimable",
    "no residual variation",
    "not converged",
    "no coordinates",
    "outside regions",
    "missing values",
)
