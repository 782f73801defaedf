"""Draw small studies from real ones, and count the CpGs in each tool's hits that the samples left out confirm."""

import argparse
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats
from studies import load

import dmrkit as dk
from dmrkit._core.output import withheld

TOOLS = ["ewas", "scan", "dmrff", "gbdmr", "dmrcate", "combp", "bumphunter", "seqlm", "comethdmr"]
TOOLS += ["probe_lasso", "sliding_window"]


class Draw(NamedTuple):
    """A kind of small study."""

    study: str
    variable: str
    sizes: dict | int
    """How many samples to draw of the baseline and of the other level, or of all for a continuous variable."""

    def __str__(self):
        sizes = " vs ".join(map(str, self.sizes.values())) if isinstance(self.sizes, dict) else self.sizes
        return f"{self.study}, {self.variable}, {sizes}"


DRAWS = {
    # The engine was developed on these.
    "tuning": [
        Draw("breast", "er", {"Negative": 12, "Positive": 12}),
        Draw("breast", "er", {"Negative": 8, "Positive": 30}),
        Draw("breast", "er", {"Negative": 30, "Positive": 30}),
        Draw("breast", "er", {"Negative": 24, "Positive": 7}),
        Draw("blood", "age_group", {0: 20, 1: 20}),
        Draw("blood", "age_group", {0: 30, 1: 8}),
        Draw("colon", "sample_type", {"Solid Tissue Normal": 4, "Primary Tumor": 10}),
    ],
    "other": [
        Draw("breast", "pgr", {"Negative": 20, "Positive": 20}),
        Draw("breast", "pgr", {"Negative": 15, "Positive": 60}),
        Draw("breast", "pgr", {"Negative": 60, "Positive": 60}),
        Draw("breast", "er", {"Negative": 9, "Positive": 9}),
        Draw("breast", "er", {"Negative": 20, "Positive": 80}),
        Draw("breast", "er", {"Negative": 45, "Positive": 15}),
        Draw("breast", "age", 150),
        Draw("blood", "age_group", {0: 10, 1: 10}),
        Draw("blood", "age_group", {0: 12, 1: 48}),
        Draw("blood", "age_group", {0: 60, 1: 60}),
        Draw("colon", "sample_type", {"Solid Tissue Normal": 5, "Primary Tumor": 5}),
        Draw("colon", "sample_type", {"Solid Tissue Normal": 3, "Primary Tumor": 18}),
    ],
}


@cache
def whole_study(name):
    study = load(name)
    return study[:, study.var["Chromosome"].notna()].copy()


def split(draw, rng):
    """Return a small study, whose variable is ``x``, and the samples that it leaves."""
    study = whole_study(draw.study)
    variable = study.obs[draw.variable]
    if isinstance(draw.sizes, dict):
        pools = [(np.flatnonzero(variable == level), size) for level, size in draw.sizes.items()]
        x = variable.astype(object).map(dict(zip(draw.sizes, (0.0, 1.0), strict=True)))
    else:
        pools = [(np.flatnonzero(variable.notna()), draw.sizes)]
        x = variable
    study.obs["x"] = x.astype(float)
    drawn = np.isin(np.arange(study.n_obs), np.concatenate([rng.permutation(rows)[:size] for rows, size in pools]))
    return study[drawn].copy(), study[~drawn & x.notna()]


def plain_test(study):
    """Return each CpG's sign and p-value on M-values: by Welch's test, or by correlation for a continuous variable."""
    m_values = special.logit(np.asarray(study.X, float).clip(0.001, 0.999))
    x = study.obs["x"].to_numpy()
    if np.isin(x, [0, 1]).all():
        test = stats.ttest_ind(m_values[x == 1], m_values[x == 0], equal_var=False)
    else:
        test = stats.pearsonr(m_values, x[:, None])
    return np.sign(test.statistic), test.pvalue


def probe_results(study, tool, inference):
    """Return each CpG's error rates: its own, or those of its region."""
    with withheld() as results:
        getattr(dk.tl, tool)(study, "x", inference=inference, n_jobs=1)
    return results[0].probes


def measure(options, draw):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", RuntimeWarning)
    rows = []
    for run in range(options.runs):
        small, rest = split(draw, np.random.default_rng([options.seed, run, *str(draw).encode()]))
        sign, _ = plain_test(small)
        other_sign, other_p = plain_test(rest)
        confirmed = (other_sign == sign) & (other_p < 0.05)
        reversed_ = other_sign == -sign
        for tool in options.tools:
            for inference in ["calibrated"] if tool == "scan" else options.inference:
                probes = probe_results(small, tool, inference)
                for rate in ("padj", "fdr", "fwer"):
                    hit = probes[rate].to_numpy() < 0.05
                    counts = {"hits": hit.sum(), "confirmed": confirmed[hit].sum(), "reversed": reversed_[hit].sum()}
                    rows.append({"study": str(draw), "tool": tool, "inference": inference, "rate": rate} | counts)
    return pd.DataFrame(rows)


def report(table):
    """Print the mean counts in each kind of study, and each tool's confirmed CpGs relative to limma's."""
    means = table.groupby(["rate", "tool", "inference", "study"], sort=False).mean()
    confirmed = means["confirmed"].unstack(["tool", "inference"], sort=False)
    totals = means.groupby(["rate", "tool", "inference"], sort=False).sum()
    summary = pd.DataFrame({"confirmed": totals["confirmed"], "% reversed": 100 * totals["reversed"] / totals["hits"]})
    summary["most % reversed"] = (100 * means["reversed"] / means["hits"]).groupby(level=[0, 1, 2]).max()
    if ("ewas", "published") in confirmed:
        # Every rate is set against limma's default, the FDR.
        relative = means["confirmed"].div(confirmed.loc["fdr", ("ewas", "published")], level="study")
        summary["times limma's"] = relative.groupby(level=[0, 1, 2]).mean()
        summary["least"] = relative.groupby(level=[0, 1, 2]).min()
    print("Confirmed CpGs at a padj below 0.05", confirmed.loc["padj"].round().to_string(), sep="\n")
    print(
        "Percent of hits with the other sign",
        (100 * means["reversed"] / means["hits"])
        .loc["padj"]
        .unstack(["tool", "inference"], sort=False)
        .round(1)
        .to_string(),
        sep="\n",
    )
    print(summary.sort_index().round(2).to_string())


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--studies", choices=DRAWS, default="other")
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    arguments.add_argument("--inference", nargs="+", default=["calibrated", "published"])
    arguments.add_argument("--runs", type=int, default=8)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--processes", type=int)
    arguments.add_argument("--out", help="a file for the counts of each run")
    options = arguments.parse_args()
    with ProcessPoolExecutor(options.processes) as pool:
        table = pd.concat(pool.map(partial(measure, options), DRAWS[options.studies]))
    if options.out:
        table.to_csv(options.out, sep="\t", index=False)
    report(table)


if __name__ == "__main__":
    main()
