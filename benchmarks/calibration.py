"""False alarms and power in cells of the design grid, which a seed draws."""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from designs import draw_cells, draw_study
from scipy import optimize, special
from studies import load

import dmrkit as dk
from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.study import prepare
from dmrkit._core.output import withheld
from dmrkit._core.source import Source
from dmrkit._inference.linear import least_squares

FIRST = ["ewas", "scan", "dmrff", "gbdmr"]
ON_BETAS = ["bumphunter", "blockfinder", "seqlm", "region_mean"]
SUMMARIES = ["dmrff_meta", "combp/ewas", "dmrcate/ewas"]
TOOLS = [*FIRST, "combp", "dmrcate", "globalp", "rda_region", "rda_scan", "diff_variance", *ON_BETAS, *SUMMARIES]
TOOLS += ["comethdmr", "probe_lasso", "sliding_window"]
JOINT = {"gbdmr", "ewas", "scan", "rda_scan", "rda_region", "region_mean", "diff_variance"}
SAMPLES = {"breast": 300, "blood": 296, "colon": 30, "tissue": 8}
N_PROBES, N_PLANTED, PLANTED_CPGS, T_POWER = 1000, 15, 3, 0.65


@cache
def source(name):
    """Return the M-values of like samples, their probes in genome order, and a covariate with real effects."""
    study = load(name)
    like = {"colon": "sample_type == 'Primary Tumor'", "tissue": "tissue == 'Adipose'"}.get(name)
    probes = dk.get.ranges(study).sort_ranges().cluster_overlaps(slack=5000).set_index("probe_id")
    study = study[study.obs.eval(like) if like else slice(None), probes.index].copy()
    study.var = study.var[["Chromosome", "Start", "End"]].assign(sea=True, stretch=probes["Cluster"].astype("str"))
    study = study[:, study.X.std(axis=0) > 0]
    side = study.obs[{"breast": "er", "blood": "age_group", "colon": "sex", "tissue": "donor"}[name]]
    return special.logit(study.X.clip(0.001, 0.999)) / np.log(2), study.var, pd.factorize(side)[0] % 2


def from_summaries(tool, study, design, settings):
    """Meta-analyse two halves of the study, or run a caller on the p-values of ewas."""
    if tool == "dmrff_meta":
        halves = study.obs["subject"].cat.codes if "subject" in study.obs else study.obs["x"].rank(method="first")
        cohorts = [dk.tl.dmrff_summary(study[halves % 2 == half].copy(), "x", **design, n_jobs=1) for half in (0, 1)]
        return dk.tl.dmrff_meta(cohorts, inference=settings["inference"], key_added="result")
    dk.tl.ewas(study, "x", **design, n_jobs=1, n_perms=settings.pop("n_perms", None))
    summaries = dk.io.read_sumstats(dk.get.probes(study, "ewas"), genome="any")
    getattr(dk.tl, tool.split("/")[0])(summaries, **settings)
    return summaries


def design_of(study, arguments):
    return prepare(Source("calibration", study), Question("x", **arguments), Procedure()).design


class Run:
    """The tools on one study."""

    def __init__(self, study, design, options, seed):
        self.study, self.design = study, design
        self.settings = {"inference": options.inference, "key_added": "result", "rng": seed, "n_jobs": 1}
        self.settings |= {"n_perms": options.perms} if options.inference == "calibrated" else {}

    def hits(self, tool, *, familywise=False):
        """Return which probes are in a hit, by the default ``padj`` or, where the design allows it, by ``fwer``."""
        own = {"group": "c"} if tool not in JOINT and self.study.obs["x"].dtype == "category" else {}
        if tool in SUMMARIES:
            done = from_summaries(tool, self.study, self.design | own, dict(self.settings))
            return done.varm["result"]["padj"].to_numpy() < 0.05
        regions = {"region": "stretch"} if tool in ("globalp", "region_mean", "rda_region") else {}
        regions |= {"open_sea": "sea"} if tool == "blockfinder" else {}
        with withheld() as results:
            getattr(dk.tl, tool)(self.study, "x", **self.design, **self.settings, **own, **regions)
        (result,) = results
        rate = "fwer" if familywise and result.params["smallest_p"] < 0.02 else "padj"
        return result.probes[rate].to_numpy() < 0.05

    @cached_property
    def whole_design(self):
        """The design that tests all levels."""
        return design_of(self.study, self.design)


def t_test(drawn, design):
    """Return a function from planted effects to each probe's least-squares evidence, as -log p."""
    model, rows = design.model, design.rows

    def evidence(effects, probes=slice(None)):
        values = drawn.m_values[:, probes] + np.outer(drawn.dose, effects)
        fit = least_squares(model, np.ascontiguousarray(values[rows].T))
        # Rounded values can be fitted perfectly, which is no test.
        with np.errstate(all="ignore"):
            f = fit.ss_tested / model.n_tested * fit.df / np.where(fit.ss_residual > 1e-9, fit.ss_residual, np.nan)
            return np.nan_to_num(-np.log(special.fdtrc(model.n_tested, fit.df, f).clip(1e-300)))

    return evidence


def plant(var, sds, rng):
    """Return regions x CpGs of close probes, and each one's shift for an effect of one SD."""
    span = var["Start"].to_numpy()[PLANTED_CPGS - 1 :] - var["Start"].to_numpy()[: 1 - PLANTED_CPGS]
    starts = np.flatnonzero((span >= 0) & (span < 500))
    starts = rng.permutation(starts[np.unique(starts // 20, return_index=True)[1]])[:N_PLANTED]
    regions = starts[:, None] + np.arange(PLANTED_CPGS)
    return regions, sds[regions] * rng.choice([-1, 1], (len(regions), 1))


def draw_run(cell, rng):
    """Draw a cell's study on a stretch of its source's probes. Return it, and the SDs of those probes in the source."""
    m_values, var, side = source(cell.study)
    first = rng.integers(len(var) - N_PROBES + 1)
    probes = slice(first, first + N_PROBES)
    return draw_study(cell, m_values[:, probes], var.iloc[probes], side, rng), m_values[:, probes].std(axis=0)


def measure(options, numbered):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    (number, cell), row = numbered, {}

    def draw(run):
        rng = np.random.default_rng([options.seed, number, run])
        drawn, sds = draw_run(cell, rng)
        return drawn, *plant(drawn.var, sds, rng)

    # Unequal noise and own trends are real effects for diff_variance, and cohorts need 25 degrees of freedom.
    tools = [t for t in options.tools if (t != "diff_variance" or (cell.noise == "equal" and cell.repeats != "visits"))]
    tools = [t for t in tools if t != "dmrff_meta" or (cell.size >= 160 and cell.covariates != "chips")]
    alarms, strongest = [], []
    for run in range(options.first_run, options.first_run + options.runs):
        drawn = draw(run)[0]
        each = Run(drawn.study(), drawn.design, options, run)
        try:
            alarms.append([each.hits(tool).any() for tool in tools])
        except ValueError:
            # By chance, a covariate may follow from the variable.
            row["refused"] = row.get("refused", 0) + 1
            continue
        if options.power_runs:
            strongest.append(t_test(drawn, each.whole_design)(np.zeros(1)).max())
    row |= dict(zip(tools, 100 * np.mean(alarms, axis=0), strict=True)) if alarms else {}
    if options.power_runs and alarms:
        row |= power([draw(10**6 + run) for run in range(options.power_runs)], np.quantile(strongest, 0.95), options)
    print(
        number, *asdict(cell).values(), *(f"{name}={value:.0f}" for name, value in row.items()), sep=" | ", flush=True
    )
    return {"cell": number} | asdict(cell) | row


def power(runs, threshold, options):
    """Return each tool's share of planted regions, in percent of the t-test's at its true ``threshold``."""
    tests = []
    for drawn, regions, shifts in runs:
        try:
            tests.append((t_test(drawn, design_of(drawn.study(), drawn.design)), drawn, regions, shifts))
        except ValueError:
            continue

    def t_power(size):
        found = [test(size * shifts.ravel(), regions.ravel()) > threshold for test, _, regions, shifts in tests]
        return np.concatenate(found).reshape(-1, PLANTED_CPGS).any(axis=1).mean()

    if t_power(30) < T_POWER:
        return {}
    size, found = optimize.brentq(lambda size: t_power(size) - T_POWER, 0, 30, rtol=0.02), {}
    for _, drawn, regions, shifts in tests:
        effects = np.zeros(N_PROBES)
        effects[regions] = size * shifts
        run = Run(drawn.study(effects), drawn.design, options, 0)
        for tool in options.tools:
            found.setdefault(tool, []).extend(run.hits(tool, familywise=True)[regions].any(axis=1))
    return {"effect": size} | {f"{tool} power": 100 * np.mean(each) / t_power(size) for tool, each in found.items()}


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seed", type=int, default=0, help="draws the cells and their runs")
    arguments.add_argument("--cells", type=int, default=150)
    arguments.add_argument("--only", type=int, nargs="+", help="the numbers of the cells to run")
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--first-run", type=int, default=0, help="to repeat a cell with new runs")
    arguments.add_argument("--power-runs", type=int, default=20)
    arguments.add_argument("--inference", choices=["calibrated", "published"], default="calibrated")
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=FIRST)
    arguments.add_argument("--perms", type=int, default=199)
    arguments.add_argument("--processes", type=int)
    arguments.add_argument("--out", help="a file for the table of cells")
    options = arguments.parse_args()
    cells = list(enumerate(draw_cells(SAMPLES, options.cells, options.seed)))
    with ProcessPoolExecutor(options.processes) as pool:
        chosen = [cells[number] for number in options.only] if options.only else cells
        table = pd.DataFrame(pool.map(partial(measure, options), chosen))
    if options.out:
        table.to_csv(options.out, sep="\t", index=False)
    print(table.filter(regex="|".join(options.tools)).describe().round(1).to_string())


if __name__ == "__main__":
    main()
