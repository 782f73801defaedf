"""Swapping the reference changes signs, and nothing else."""

import numpy as np
from net import studies
from net.tools import baseline, every, parameters, run
from numpy.testing import assert_allclose

TURNED = ("estimate", "delta_beta")
KEPT = ("Start", "End", "n_cpgs", "pvalue", "padj", "fwer", "fdr", "se", "se_ols", "mean_beta_day2", "mean_beta_day10")


@every(lambda name: name != "cox" and {"reference", "key", "summaries"} & set(parameters(name)) and name != "eqtm")
def test_swapping_the_reference(name, kind):
    swapped = run(name, studies.make(kind), reference="day10")[1]
    # The key of a comparison names its reference.
    swapped = {place.replace("day2_vs_day10", "day10_vs_day2"): table for place, table in swapped.items()}
    for place, table in baseline(name, kind).items():
        other = swapped[place]
        for column in table.columns.intersection(KEPT):
            assert_allclose(other[column].astype(float), table[column].astype(float), 1e-5, 1e-9, err_msg=column)
        if name == "replicate":
            # This estimate is in the direction of the discovery, whose reference was swapped too.
            other = other.assign(estimate=-other["estimate"]) if "estimate" in other else other
            other = other.assign(ci_low=-other["ci_high"], ci_high=-other["ci_low"]) if "ci_low" in other else other
        for column in table.columns.intersection(TURNED):
            assert_allclose(other[column], -table[column], 1e-5, 1e-9, err_msg=column)
        if "ci_low" in table:
            assert_allclose(other["ci_low"], -table["ci_high"], 1e-5, 1e-9)
        if "statistic" in table:
            assert_allclose(np.abs(other["statistic"]), np.abs(table["statistic"]), 1e-5, 1e-9)
