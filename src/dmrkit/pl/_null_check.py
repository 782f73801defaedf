"""P-values under shuffled labels."""

import numpy as np
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit._core.results import Result, result_keys
from dmrkit._design.provenance import current_result
from dmrkit.pl import _style as style


def null_check(data: Data, key: str = "null_check", *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the p-values of the shuffles against those expected by chance, with the false-alarm rate.

    A median above the diagonal means that the p-values are too small.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The ``key_added`` of a result of :func:`~dmrkit.tl.null_check`, or of the analysis that it checked.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> dk.tl.null_check(adata, "ewas", n_shuffles=5)  # use at least 100 for a real study
    >>> ax = dk.pl.null_check(adata)
    """
    adata = modality(data, mod, key)
    if Result.read(adata, key).tool != "null_check":
        stored = {name: Result.read(adata, name).params for name in result_keys(adata)}
        checks = [name for name, one in stored.items() if one["tool"] == "null_check" and one["key"] == key]
        if not checks:
            raise KeyError(f"{key!r} has no stored check. Run dmrkit.tl.null_check(data, {key!r}) first.")
        key = checks[-1]
    result = current_result(data, adata, key)
    params, check = result.params, result.details
    heights = -np.log10(check["quantiles"].clip(lower=1e-300))

    ax = style.axes(ax, (5.5, 5))
    expected = heights["expected"]
    ax.fill_between(
        expected, heights["high"], heights["low"], color=style.BLUE, alpha=0.2, linewidth=0, label="95% of shuffles"
    )
    ax.plot(expected, heights["median"], ".-", color=style.BLUE, label="Median")
    style.against_chance(ax)
    ax.legend(frameon=False, loc="upper left")
    style.set_title(
        ax,
        f"{params['checked']}, {params['contrast']}",
        f"A hit in {check['n_false_alarms']} of {params['n_shuffles']} shuffles: {check['false_alarm_rate']:.0%} "
        f"({check['ci_low']:.0%} to {check['ci_high']:.0%}), nominal {100 * params['alpha']:g}%",
    )
    return ax
