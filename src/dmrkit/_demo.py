"""A simulated study from start to finish."""

from pathlib import Path

import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure

from dmrkit import datasets, get, io, pl, tl
from dmrkit._core.coordinates import COLUMNS, region_text
from dmrkit._core.intervals import PyRanges

_CALLERS = ("gbdmr", "dmrff")
_COVARIATES = ["age", "sex"]
_N_SHOWN = 10


def _report(study: AnnData, key: str, truth: PyRanges) -> str:
    """Set a caller's best regions against the planted ones."""
    hits, small = get.regions(study, key, alpha=0.05), truth[truth["direction"] != "both"]
    planted = pd.DataFrame(hits.join_overlaps(truth)).groupby(level=0)["direction"].first().astype(str)
    table = pd.DataFrame(hits)[["n_cpgs", "delta_beta", "padj"]].assign(
        planted=planted.reindex(hits.index, fill_value="no")
    )
    table.index = pd.Index(map(region_text, hits["Chromosome"], hits["Start"], hits["End"]))
    shown = table.head(_N_SHOWN).to_string(formatters={"delta_beta": "{:+.3f}".format, "padj": "{:.1e}".format})
    return (
        f"{key} found {len(small.overlap(hits))} of the {len(small)} small planted regions. "
        f"Of its {len(hits)} hits, {len(hits) - len(planted)} are not planted. The best:\n{shown}\n"
    )


def demo(folder: Path) -> None:
    """Run gbdmr, dmrff and RDA, print how they did, and write tables and figures to ``folder``."""
    folder.mkdir(parents=True, exist_ok=True)
    study = datasets.simulate()
    truth = PyRanges(study.uns["truth"])
    large = truth[truth["direction"] == "both"][COLUMNS]
    print(
        f"Simulated {study.n_obs} samples x {study.n_vars:,} probes. The first run compiles for about a minute.\n",
        flush=True,
    )
    tl.segment_blocks(study)
    for key in _CALLERS:
        getattr(tl, key)(study, "group", covariates=_COVARIATES)
        print(_report(study, key, truth), flush=True)
    tl.rda_region(study, "group", region=large, covariates=_COVARIATES)
    fit = get.regions(study, "rda").iloc[0]
    print(
        f"RDA of the large planted region {fit['name']}, whose {fit['n_cpgs']} CpGs move both ways:\n"
        f"R2 = {fit['r2']:.3f} (genome: {fit['r2_genome']:.3f}), p = {fit['pvalue']:.2g}\n"
    )

    tables = {"truth": truth} | {key: get.regions(study, key) for key in (*_CALLERS, "rda")}
    for name, table in tables.items():
        io.write_regions(table, folder / f"{name}.tsv")
    manhattan, biplot = Figure((10, 7), layout="constrained"), Figure((7, 5.5), layout="constrained")
    for key, ax in zip(_CALLERS, manhattan.subplots(len(_CALLERS)), strict=True):
        pl.manhattan(study, key, highlight=large, ax=ax)
    pl.rda_biplot(study, ax=biplot.subplots())
    manhattan.savefig(folder / "manhattan.png", dpi=150)
    biplot.savefig(folder / "biplot.png", dpi=150)
    print(f"Wrote {', '.join(f'{name}.tsv' for name in tables)}, manhattan.png and biplot.png to {folder}")
