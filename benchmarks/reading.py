"""Time and peak memory of reading a whole array's tsv, beside pandas.read_csv in the same run. Needs Linux."""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import dmrkit as dk


def write(path, n_probes, n_samples):
    rng = np.random.default_rng(0)
    values = {f"s{i}": rng.random(n_probes).round(6) for i in range(n_samples)}
    table = pa.table({"probe_id": [f"cg{j:08}" for j in range(n_probes)]} | values)
    csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", quoting_style="none"))


def measure(reader, path):
    """Return elapsed and CPU seconds, and the peak memory of the whole process over the size of the matrix."""
    wall, cpu = time.perf_counter(), time.process_time()
    read = dk.io.read_betas(path) if reader == "dmrkit" else pd.read_csv(path, sep="\t", index_col=0)
    peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    return time.perf_counter() - wall, time.process_time() - cpu, peak / (8 * np.prod(read.shape))


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--probes", type=int, default=485_000)
    arguments.add_argument("--samples", type=int, default=300)
    arguments.add_argument("--repeats", type=int, default=2)
    options = arguments.parse_args()
    fresh = {"max_workers": 1, "mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(**fresh) as pool:
        write(path := Path(folder, "betas.tsv"), options.probes, options.samples)
        runs = [
            [pool.submit(measure, name, path).result() for name in ("pandas", "dmrkit")] for _ in range(options.repeats)
        ]
    (wall, cpu, _), (own_wall, own_cpu, _) = np.min(runs, axis=0)
    print(
        f"pandas takes {wall:.1f} s. dmrkit is {wall / own_wall:.2f} times as fast ({cpu / own_cpu:.2f} in CPU time)."
    )
    print("Peak memory over the matrix: pandas {:.2f}, dmrkit {:.2f}.".format(*np.max(runs, axis=0)[:, 2]))


if __name__ == "__main__":
    main()
