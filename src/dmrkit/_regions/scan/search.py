"""The scan of a study, by the statistics that suit its data."""

from functools import partial

import numpy as np
import pandas as pd

from dmrkit._analysis.probes import usable
from dmrkit._analysis.study import Study
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._inference.calibrate import default_correction
from dmrkit._inference.linear import least_squares
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._regions.scan.arrays import scan_array
from dmrkit._regions.scan.differences import Groups, describe_groups
from dmrkit._regions.scan.extents import DIRECTIONS
from dmrkit._regions.scan.pooled import scan_pooled, site_status
from dmrkit._regions.scan.sites import ScannedProbes, ScanResult, report_regions
from dmrkit._regions.scan.unreplicated import pair_status, scan_pairs
from dmrkit._regions.tables import span_result
from dmrkit._tuning import scan as tuning
from dmrkit._utils.text import listing


def _check_two_samples(study: Study) -> None:
    """Raise unless a design that has no replicates compares the reads of two samples."""
    design = study.design
    if study.values.coverage is None:
        raise ValueError(
            f"{design.contrast} has no replicates, and nothing in an array's values shows their error. scan needs at "
            "least two controls for one sample, or counts of reads."
        )
    compared = design.variables.index[design.fitted_exactly]
    if len(compared) != 2 or len(design.single_samples) != 2:
        raise ValueError(
            f"{design.contrast} has no replicates, and rests on {listing(compared)}. Without replicates, "
            "scan compares just two samples: choose them with group= and reference=, and drop any covariates."
        )


def _status(study: Study, chunk: Chunk) -> Codes:
    if not study.design.has_replicates:
        return pair_status(study.design.compared_pair, chunk)
    if chunk.reads is not None:
        return site_status(study.design.groups, chunk)
    return least_squares(study.model, chunk.m_values, sandwich=not study.design.single_samples).status


def _scanned_probes(study: Study, max_gap: int, max_width: int | None) -> tuple[Codes, ScannedProbes]:
    """Return the status of each probe with coordinates, and those that can be tested, in their clusters."""
    if not study.design.has_replicates:
        _check_two_samples(study)
    places = study.places
    state = study.map_chunks(places.columns, partial(_status, study))
    if not study.design.has_replicates and (state == status.TOO_FEW).all():
        raise ValueError(f"No site has reads in both of {listing(study.design.single_samples)}.")
    kept = usable(study.tool, state)
    return state, ScannedProbes.of(places.columns[kept], places.offsets[kept], max_gap, max_width)


def _with_private_outliers(found: PValues, n_controls: int) -> PValues:
    """Raise the FDR of a single sample to what its controls can vouch for.

    Everybody has outliers of their own, which no tail that is fitted to others foretells. Of one sample and n controls
    that are all alike, each is as likely to have the most extreme. So at least 1 / (n + 1) hits are taken to be false.
    """
    order = np.argsort(found.log_p)
    least = 1 / ((n_controls + 1) * np.arange(1, len(order) + 1))
    fdr = np.empty(len(order))
    fdr[order] = np.minimum.accumulate(np.maximum(found.fdr[order], least)[::-1])[::-1]
    return found._replace(fdr=fdr)


def _find_regions(study: Study, probes: ScannedProbes) -> ScanResult:
    """Scan the probes, and return the regions with their p-values. Regions count their ends among ``probes``."""
    if not study.design.has_replicates:
        pair = study.design.compared_pair
        return scan_pairs(
            study.source, study.values, pair, probes, study.error_rate, study.min_delta, tuning.NEIGHBOUR_DISTANCE
        )

    scan = scan_array if study.values.coverage is None else scan_pooled
    best, null = scan(study, probes)

    def p_values(equivalent_z: Floats, correction: Correction) -> PValues:
        # Any probe could have started a region. A maximum over candidates is no z, so its tail is fitted freely.
        found = null.p_values(equivalent_z, correction, n_places=len(probes.columns), tail_fit="free")
        return _with_private_outliers(found, len(null.best)) if study.design.single_samples else found

    return report_regions(best, probes, p_values, default_correction(study.model), study.error_rate)


def scan_result(study: Study, max_gap: int, max_width: int | None) -> Result:
    """Scan the genome, and return the tables of its regions and probes."""
    state, probes = _scanned_probes(study, max_gap, max_width)
    found = _find_regions(study, probes)

    # The scan has no estimates of its own. Each region's mean effects are added when the result is stored.
    terms = study.design.terms
    no_effects = np.full((len(found.direction), len(terms)), np.nan)
    tests = result_table(no_effects, no_effects, found.regions.equivalent_z, found.p_values, terms)

    # Among several terms, up and down have a meaning only for a level of a factor.
    if len(terms) == 1:
        tests["direction"] = pd.Categorical.from_codes(found.direction, pd.Index(DIRECTIONS))
    elif groups := Groups.of(study):
        tests = tests.join(describe_groups(study, groups, probes.columns, found))
    if found.inflation is not None:
        tests["variance_inflation"] = found.inflation[:, 0]
    details: dict[str, float] = {"n_tests": found.p_values.n_tests}
    if found.p_values.null_share is not None:
        details["null_share"] = found.p_values.null_share
    result = span_result(study.source, state, found.regions.spans, tests, **details)
    result.params["hypothesis_weights"] = study.hypothesis_weights is not None
    if not study.design.has_replicates:
        result.params["null"] = "reads"
        if study.min_delta:
            result.params["threshold_test"] = "reads"
    return result
