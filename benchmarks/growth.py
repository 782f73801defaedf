"""How each method's CPU time grows with ten times the probes, samples, covariates, levels or subjects."""

import argparse
import logging
import time

import numpy as np
import pandas as pd

import dmrkit as dk
from dmrkit._analysis import registry

JOINT = ("ewas", "scan", "gbdmr", "rda_scan", "rda_region", "region_mean", "diff_variance")
OWN = {"region": "stretch", "open_sea": "sea"}
# The smaller and the larger case, as the arguments of `study`.
STEPS = {
    "probes": ({"n_probes": 4000, "n": 100}, {"n_probes": 40_000, "n": 100}),
    "samples": ({"n": 100}, {"n": 1000}),
    "covariates": ({"n": 400, "covariates": 4}, {"n": 400, "covariates": 40}),
    "paired, covariates": ({"n": 400, "covariates": 4, "paired": True}, {"n": 400, "covariates": 40, "paired": True}),
    "levels": ({"n": 600, "levels": 20}, {"n": 600, "levels": 200}),
    "subjects": ({"n": 100, "paired": True}, {"n": 1000, "paired": True}),
    "pairs over unpaired": ({"n": 300}, {"n": 300, "paired": True}),
    "30 over 31": ({"n": 31}, {"n": 30}),
    "12 over 60": ({"n": 60}, {"n": 12}),
}


def study(n, n_probes=5000, covariates=1, levels=2, *, paired=False):
    """Return a simulated study and its design."""
    made, rng = dk.datasets.simulate(n, n_probes, rng=1), np.random.default_rng(1)
    made.var = made.var.assign(sea=True, stretch=(np.arange(n_probes) // 20).astype(str))
    names = [f"c{number}" for number in range(covariates)]
    made.obs = pd.DataFrame(rng.normal(size=(n, covariates)), made.obs_names, names)
    made.obs = made.obs.assign(x=[f"level{i % levels}" for i in range(n)], pair=pd.Categorical(np.arange(n) // 2))
    return made, {"covariates": names, "subject": "pair" if paired else None, "n_jobs": 1}


def seconds(name, made, design):
    own = {option: OWN[option] for option in registry.tools()[name].arguments if option in OWN}
    times = []
    while sum(times) < 0.5 and len(times) < 3:
        start = time.process_time()
        getattr(dk.tl, name)(made, "x", **design, **own)
        times.append(time.process_time() - start)
    return min(times)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--tools", nargs="+", choices=list(registry.tools("method")), default=list(registry.tools("method"))
    )
    arguments.add_argument("--steps", nargs="+", choices=list(STEPS), default=list(STEPS))
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.tools:
        seconds(name, *study(40, 500))
    for step in options.steps:
        cases = [study(**case) for case in STEPS[step]]
        tools = [name for name in options.tools if step != "levels" or name in JOINT]
        times = {name: [seconds(name, *case) for case in cases] for name in tools}
        print(step, *(f"{name} {b / a:.1f} ({b:.2f} s)" for name, (a, b) in times.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
