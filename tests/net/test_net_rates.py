"""Every adjusted p-value is corrected for the tests that were made."""

import numpy as np
import pandas as pd
from net import studies
from net.tools import baseline, every, run
from numpy.testing import assert_allclose
from scipy import stats

# These list all their tests, and adjust the p-values that they list.
LISTS_ALL = (
    "ewas",
    "diff_variance",
    "gbdmr",
    "region_mean",
    "logistic",
    "cox",
    "meta",
    "replicate",
    "cell_type_effects",
)


@every(lambda name: name in LISTS_ALL)
def test_the_false_discovery_rate_is_benjamini_and_hochbergs(name, kind):
    # Values that are no betas have no hypothesis weights. tests/test_formulas.py checks the rates with those.
    is_weighted = any("hypothesis_weight" in table for table in baseline(name, kind).values())
    holder, tables = run(name, studies.make(kind), **({"scale": "linear"} if is_weighted else {}))
    regions = [table for place, table in tables.items() if place.endswith("regions")]
    # Cell types have a table each, and one correction.
    tests = pd.concat(regions or [table for table in tables.values() if "fdr" in table]).dropna(subset="pvalue")
    assert len(tests) > 10
    null_share = holder.uns.get(name, {}).get("null_share", 1)
    p = tests["pvalue"]
    assert_allclose(tests["fdr"], (null_share * stats.false_discovery_control(p)).clip(p), rtol=0.02)


@every()
def test_padj_is_one_of_the_two_rates_and_no_smaller_than_p(name, kind):
    for table in baseline(name, kind).values():
        if "fwer" in table:
            table = table.dropna(subset="pvalue")
            assert np.array_equal(table["padj"], table["fwer"]) or np.array_equal(table["padj"], table["fdr"])
            assert (table["fdr"] >= table["pvalue"] * (1 - 1e-9)).all()


@every(lambda name: name in ("replicate", "meta"))
def test_the_familywise_rate_without_permutations_is_bonferronis(name, kind):
    tests = next(table for table in reversed(baseline(name, kind).values()) if "fwer" in table).dropna(subset="pvalue")
    assert_allclose(tests["fwer"], (tests["pvalue"] * len(tests)).clip(upper=1))
