"""Functional and quantile normalisation."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data, modality
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit.io._idat.controls import N_COMPONENTS, components
from dmrkit.pp._distributions import EDGES, Strata, autosomal, check_changeable, follow, histograms
from dmrkit.pp._technical import control_summaries

_N_QUANTILES = 500


def _curves(counts: Ints, scores: Floats | None) -> Floats:
    """Return the curves of samples x bins. Of their quantiles, all differences go, or those that ``scores`` explain."""
    levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0))) / counts.sum(axis=1, keepdims=True)
    quantiles = np.array([np.interp(levels, own, EDGES) for own in below])
    unwanted = quantiles - quantiles.mean(axis=0)
    if scores is not None:
        scores = scores - scores.mean(axis=0)
        unwanted = scores @ np.linalg.lstsq(scores, unwanted)[0]
    targets = np.sort(quantiles - unwanted, axis=1).clip(0, 1)
    ends = zip(*(np.pad(each, ((0, 0), (1, 1)), constant_values=(0, 1)) for each in (quantiles, targets)), strict=True)
    return np.array([np.interp(EDGES, source, target) for source, target in ends])


def normalize(
    data: Data,
    *,
    method: Literal["functional", "quantile"] = "functional",
    n_pcs: int = N_COMPONENTS,
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Remove technical differences between the samples' distributions of betas, for each type of probe.

    The quantiles are those of the autosomal CpGs. Probes on X and Y follow the same curve, so the sexes stay apart. SNP
    probes and the layers do not change. Drop failed samples first. Needs ``var["design"]``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    method
        ``"functional"`` removes what the control probes explain of each quantile (Fortin et al. 2014), and so keeps
        genome-wide differences, as between tumours and normal tissue. ``"quantile"`` gives all samples one
        distribution, and needs no control probes.
    n_pcs
        How many principal components of the control probes ``"functional"`` uses.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Changes ``X``, and notes the step in ``uns["dmrkit"]["preprocessing"]``.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run10", 12, 1000, mishaps=False)
    >>> adata = dk.io.read_idats("run10/SampleSheet.csv", probes="run10/manifest.csv", genome="simulated")
    >>> dk.pp.normalize(adata, method="functional")
    >>> adata.uns["dmrkit"]["preprocessing"]["normalize"]
    {'method': 'functional', 'n_pcs': 2}
    """
    check_choice("method", method, ("functional", "quantile"))
    check_count("n_pcs", n_pcs, 1)
    adata = modality(data, mod)
    check_changeable(adata, "normalize")
    # Each component also takes its share of the real differences by chance, and two take all of three samples'.
    n_pcs = min(n_pcs, max(adata.n_obs - 2, 0) // 2)
    scores = components(control_summaries(adata), n_pcs).to_numpy() if method == "functional" else None
    strata = Strata.by_design(adata)
    counts = histograms(adata, strata, np.flatnonzero(autosomal(adata)))
    curves = np.tile(EDGES, (adata.n_obs, 2, 1))
    for kind, own in enumerate(counts.transpose(1, 0, 2)):
        if (observed := own.any(axis=1)).any():
            curves[observed, kind] = _curves(own[observed], None if scores is None else scores[observed])
    logger.info("Normalised %d samples: %s.", adata.n_obs, method)
    params = {"method": method, "n_pcs": 0 if scores is None else scores.shape[1]}
    return follow(data, mod, copy, strata, curves, "normalize", params)
