"""False alarms in counts, and scan beside DSS, which needs R."""

import argparse
import logging
import subprocess
import tempfile
import time
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import SUMMARIES, TOOLS, Run
from counts import real, simulated, study

import dmrkit as dk

BACKGROUNDS = {"simulated": simulated, "real": real}
DSS = """
suppressMessages(library(DSS))
took <- system.time({
  files <- sort(Sys.glob("s*.cov"))
  tables <- lapply(files, function(file) {
    read <- data.table::fread(file, nThread = 1, data.table = FALSE)
    data.frame(chr = read$V1, pos = read$V2, N = read$V5 + read$V6, X = read$V5)
  })
  case <- seq_along(files) %% 2 == 0
  tests <- DMLtest(makeBSseqData(tables, files), files[case], files[!case], smoothing = TRUE, ncores = 1)
  found <- list(callDMR(tests, p.threshold = 1e-5))
})
found <- c(found, lapply(c(0.05, 0.01, 0.001), function(p) callDMR(tests, p.threshold = p)))
for (i in seq_along(found)) if (!is.null(found[[i]])) found[[i]]$setting <- i
write.csv(do.call(rbind, found), "dss.csv")
writeLines(as.character(sum(took[c("user.self", "sys.self")])), "seconds")
"""


def write_coverage(drawn, folder):
    for name, betas, depth in zip(drawn.obs_names, drawn.X, drawn.layers["coverage"], strict=True):
        methylated = np.rint(np.nan_to_num(betas) * depth).astype(int)
        table = drawn.var[["Chromosome", "End"]].assign(
            end=drawn.var["End"], percent=100 * betas, m=methylated, u=depth - methylated
        )
        table[depth > 0].to_csv(folder / f"{name}.cov", sep="\t", header=False, index=False, float_format="%.2f")


def dss(folder):
    """Return DSS's regions at four thresholds, the default first, and its CPU seconds for that one."""
    subprocess.run(["Rscript", "-e", DSS], cwd=folder, check=True, capture_output=True)
    table = pd.read_csv(folder / "dss.csv", dtype={"chr": "str"})
    table = table.assign(
        Chromosome=table["chr"], Start=table["start"] - 1, End=table["end"], rank=-table["areaStat"].abs()
    )
    return table, float((folder / "seconds").read_text())


def touches(regions, truth):
    """Return regions x planted ones."""
    left, right = (
        {name: np.asarray(table[name]) for name in ("Chromosome", "Start", "End")} for table in (regions, truth)
    )
    same = left["Chromosome"].astype(str)[:, None] == right["Chromosome"].astype(str)
    return same & (left["Start"][:, None] < right["End"]) & (left["End"][:, None] > right["Start"])


def found_before(regions, truth, n_false):
    """Count the planted regions among the best ones, for as long as at most ``n_false`` are false."""
    overlap = touches(regions, truth)
    return int(overlap[(~overlap.any(axis=1)).cumsum() <= n_false].any(axis=0).sum())


def dss_regions(drawn):
    with tempfile.TemporaryDirectory() as folder:
        write_coverage(drawn, Path(folder))
        return dss(Path(folder))[0]


def compare(drawn):
    dk.tl.scan(drawn, "x", correction="fdr_bh", n_jobs=1)
    truth, hits = drawn.uns["truth"], dk.get.regions(drawn, "scan", alpha=0.05)
    overlap, recovery = touches(hits, truth), dk.get.recovery(drawn, "scan").query("found")
    ranked, theirs = drawn.uns["scan"]["regions"].sort_values("statistic", ascending=False), dss_regions(drawn)
    row = {"planted": len(truth), "hits": len(hits), "false": int((~overlap.any(axis=1)).sum()), "found": len(recovery)}
    row |= {"whole": int((overlap.sum(axis=0) == 1).sum()), "jaccard": recovery["jaccard"].median()}
    for n_false in (0, 2):
        each = [found_before(table.sort_values("rank"), truth, n_false) for _, table in theirs.groupby("setting")]
        row |= {f"scan, {n_false} false": found_before(ranked, truth, n_false), f"DSS, {n_false} false": max(each)}
    return row


def power(options):
    """Regions at 5% FDR, and those found before some false ones by scan and by DSS at its best threshold."""
    rows = {}
    for name, n, depth in product(options.backgrounds, (2, 3, 5, 10), (5, 10, 30)):
        seeds = (np.random.default_rng([options.seed, n, depth, run]) for run in range(options.runs or 1))
        drawn = (study(BACKGROUNDS[name], n, depth, rng, n_regions=50, anywhere=options.anywhere) for rng in seeds)
        runs = pd.DataFrame(map(compare, drawn))
        rows[name, n, depth] = runs.sum().drop("jaccard").astype(int).to_dict() | {"jaccard": runs["jaccard"].median()}
    return pd.DataFrame.from_dict(rows, orient="index").round(2)


def separates(drawn, region):
    """Say whether the two groups' samples do not overlap in their methylation over a region."""
    inside = drawn[:, touches(drawn.var, region)[:, 0]]
    reads = inside.layers["coverage"]
    with np.errstate(invalid="ignore"):
        levels = pd.Series(np.nansum(inside.X * reads, axis=1) / reads.sum(axis=1)).groupby(drawn.obs["x"].to_numpy())
    return levels.min().max() > levels.max().min()


def leukaemia(options):
    """BiSeq's 5 vs 5: the regions of DSS that scan covers, and the percent of other labellings with a hit."""
    drawn = dk.io.read_r(options.data / "rrbs.RData", genome="hg18")
    case = (drawn.obs["group"] == "APL").to_numpy()
    drawn = drawn[np.c_[np.flatnonzero(~case), np.flatnonzero(case)].ravel()].copy()
    drawn.obs_names = [f"s{i}" for i in range(10)]

    def hits(labels):
        drawn.obs["x"] = labels
        return dk.get.regions(dk.tl.scan(drawn, "x", copy=True), "scan", alpha=0.05)

    labellings = [np.isin(np.arange(10), (9, *others)) for others in combinations(range(9), 4)]
    alarms = [len(hits(labels)) > 0 for labels in labellings if not labels[1::2].all()]
    ours = hits(np.arange(10) % 2 == 1)
    theirs = dss_regions(drawn).query("setting == 1")
    covered = touches(ours, theirs).any(axis=0)
    apart = np.array([separates(drawn, theirs.iloc[[row]]) for row in range(len(theirs))])
    counts = {"scan": len(ours), "DSS": len(theirs), "covered": covered.sum(), "DSS, groups apart": apart.sum()}
    return pd.Series(counts | {"of those covered": covered[apart].sum(), "false alarms": 100 * np.mean(alarms)})


def null(options):
    """Percent of runs with a hit, where nothing is planted."""
    rows = {}
    for name, n, thin in product(options.backgrounds, (3, 10), (False, True)):
        alarms = []
        for run in range(options.runs or 200):
            rng, size = np.random.default_rng([options.seed, n, thin, run]), options.sites
            drawn = study(
                BACKGROUNDS[name],
                n,
                30 if thin else 10,
                rng,
                thin=thin,
                **{"n_sites": size} if name == "simulated" else {},
            )
            first = rng.integers(drawn.n_vars - size + 1)
            drawn = drawn[:, first : first + size].copy()
            drawn.var = drawn.var.assign(sea=True, stretch=(np.arange(size) // 40).astype(str))
            tools = Run(drawn, {}, options, run)
            alarms.append([tools.hits(tool).any() for tool in options.tools])
        rows[name, f"{n} vs {n}", "30 vs 10" if thin else "10"] = 100 * np.mean(alarms, axis=0)
    return pd.DataFrame(rows, options.tools).round(1)


def speed(options):
    """CPU seconds from ten files to regions."""
    drawn = study(simulated, 5, 10, np.random.default_rng(options.seed), n_regions=500, n_sites=options.speed_sites)
    dk.tl.scan(drawn[:, :5000].copy(), "x")
    with tempfile.TemporaryDirectory() as folder:
        write_coverage(drawn, Path(folder))
        start = time.process_time()
        read = dk.io.read_bisulfite(sorted(Path(folder).glob("*.cov")), genome="hg18", samples=drawn.obs)
        reading = time.process_time() - start
        dk.tl.scan(read, "x", n_jobs=1)
        seconds = {"reading": reading, "dmrkit": time.process_time() - start, "DSS": dss(Path(folder))[1]}
    return pd.Series(seconds | {"ratio": seconds["dmrkit"] / seconds["DSS"]}).round(3)


def main():
    parts = {part.__name__: part for part in (null, power, leukaemia, speed)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    arguments.add_argument("--backgrounds", nargs="+", choices=list(BACKGROUNDS), default=list(BACKGROUNDS))
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=[t for t in TOOLS if t not in SUMMARIES])
    arguments.add_argument("--runs", type=int)
    arguments.add_argument("--sites", type=int, default=1500, help="of a null run")
    arguments.add_argument("--speed-sites", type=int, default=1_000_000)
    arguments.add_argument("--anywhere", action="store_true", help="plant regions whatever the gaps between CpGs")
    arguments.add_argument("--data", type=Path, default=Path(), help="the folder of BiSeq's rrbs.RData")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.set_defaults(inference="calibrated", perms=199)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.parts:
        print(f"{parts[name].__doc__}\n{parts[name](options).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
