"""Studies that many tests use."""

from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

import dmrkit as dk

mpl.use("agg")
GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture
def study():
    return dk.datasets.simulate(80, 400, n_regions=3, effect=2.0)


@pytest.fixture
def golden():
    tables = {name: GOLDEN / f"{name}.tsv" for name in ("samples", "probes")}
    return dk.io.read_betas(GOLDEN / "betas.tsv", **tables, genome="hg19")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
