"""Every effect and mean is what a plain calculation from the raw values gives, and agrees with its test."""

from functools import cache

import numpy as np
import pandas as pd
from net import studies
from net.tools import baseline, every
from numpy.testing import assert_allclose
from scipy import special

# What is no change in the level of methylation, or is combined from cohorts that have means of their own.
NOT_A_CHANGE = ("diff_variance", "cell_type_effects", "cox", "logistic", "eqtm")
COMBINED = ("meta", "dmrff_meta")
# An estimate is a change in M-values, unless the tool is listed here with what it is for a change from 0.2 to 0.8.
OWN_UNIT = {"bumphunter": 0.6, "blockfinder": 0.6, "seqlm": 0.6, "gbdmr": 4 * np.log(2), "cell_type_effects": 0.6}
# Their estimates on arrays are not the mean of their probes' estimates.
OWN_SUMMARY = ("gbdmr", "dmrff", "region_mean", "blockfinder", "replicate")


@cache
def by_site(kind):
    """Return each site's effects and means. In a mean of counts, reads count equally."""
    study = studies.make(kind)
    treated = (study.obs["group"] == "day10").to_numpy()
    design = np.column_stack([np.ones(study.n_obs), study.obs["age"], treated])
    betas = study.X if kind == "counts" else study.X.clip(0.001, 0.999)
    weights = study.layers["coverage"] if kind == "counts" else ~np.isnan(betas)
    rows = []
    for own, weight in zip(np.nan_to_num(betas, nan=0.5).T, weights.T.astype(float), strict=True):
        both = np.column_stack([own, special.logit(own.clip(0.001, 0.999)) / np.log(2)])
        # No two samples have one age, so none pool their reads.
        root = (weight > 0)[:, None]
        changes = np.linalg.lstsq(design * root, both * root)[0][-1]
        rows.append([*changes, *(np.average(own, weights=weight * side) for side in (~treated, treated))])
    table = pd.DataFrame(rows, study.var_names, ["delta_beta", "m", "mean_beta_day2", "mean_beta_day10"])
    return table.assign(End=study.var["End"], varies=np.nanstd(study.X, axis=0) > 0)


def rows_with_sites(name, kind):
    """Yield each table of tests with effects, and for each of its rows the sites that it is about."""
    sites = by_site(kind)
    for place, table in baseline(name, kind).items():
        if "estimate" not in table or "region" in table or table.empty:
            continue
        table = table[table.get("pvalue", table["estimate"]).notna()]
        if "Start" in table and "probe_id" not in table:
            ends = zip(table["Start"], table["End"], strict=True)
            members = [sites[sites["End"].between(start + 1, end)] for start, end in ends]
        elif place.startswith("varm") or "probe_id" in table:
            members = [sites.loc[[probe]] for probe in table.get("probe_id", table.index)]
        else:
            continue
        yield table, members


@every(lambda name: name not in NOT_A_CHANGE + COMBINED)
def test_effects_and_means(name, kind):
    for table, members in rows_with_sites(name, kind):
        # An array's constant probe is a fault, which only a mean over a whole stretch takes in.
        if kind == "arrays" and name not in ("region_mean", "seqlm"):
            members = [own[own["varies"]] for own in members]
        plain = pd.DataFrame([own.mean() for own in members], table.index)
        for column in table.columns.intersection(["delta_beta", "mean_beta_day2", "mean_beta_day10"]):
            assert_allclose(table[column], plain[column], atol=1e-8, err_msg=column)
        if "maxdiff" in table:
            assert_allclose(table["maxdiff"], [max(own["delta_beta"], key=abs) for own in members])
        if name == "bumphunter":
            assert_allclose(table["area"], [abs(own["delta_beta"].sum()) for own in members])
        if kind == "arrays" and name not in OWN_SUMMARY:
            assert_allclose(table["estimate"], plain["delta_beta" if name in OWN_UNIT else "m"], atol=1e-8)


@every(lambda name: name not in ("diff_variance", "cox", "logistic", "eqtm", "blockfinder"))
def test_a_planted_change_has_its_size(name, kind):
    """In the counts, one group has six times the other's depth."""
    if kind == "arrays" and name == "dmrff":
        return  # Its unit is the SD, and it is compared with the R package.
    changed = by_site(kind).iloc[studies.CHANGED].query("varies").index
    for table, members in rows_with_sites(name, kind):
        inside = [own.index.isin(changed).all() for own in members]
        if any(inside):
            assert_allclose(table.loc[inside, "estimate"].median(), OWN_UNIT.get(name, 4.0), rtol=0.1)


@every()
def test_estimate_interval_and_p_value_agree(name, kind):
    for table in baseline(name, kind).values():
        if "pvalue" not in table:
            continue
        table = table.dropna(subset="pvalue")
        assert table["pvalue"].between(0, 1).all()
        assert_allclose(10 ** -table["neg_log10_p"], table["pvalue"], 1e-6, 1e-300)
        if "ci_low" in table:
            table = table.dropna(subset="estimate")
            assert (table["ci_low"] <= table["estimate"]).all()
            assert (table["estimate"] <= table["ci_high"]).all()
            # A test of changes in any direction, or of a region that a search chose, says nothing of the mean.
            if "se_ols" in table or name in ("gbdmr", "dmrff", "comethdmr", "cox", "logistic", "meta"):
                assert ((table["ci_low"] * table["ci_high"] > 0) == (table["pvalue"] < 0.05)).all()
        if "statistic" in table and "estimate" in table and name not in ("combp", "probe_lasso"):
            signed = (table["statistic"] < 0).any()
            evident = table[table["pvalue"] < 0.05]
            assert not signed or (evident["statistic"] * evident["estimate"] > 0).all()
