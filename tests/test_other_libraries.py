"""Importing and using dmrkit replaces nothing in anndata or mudata, and in zarr only what the manual says."""

import json
import pickle
import subprocess
import sys

import dmrkit as dk

# This needs an interpreter that has not yet seen dmrkit.
SCRIPT = """
import importlib, inspect, json, pickle, pkgutil, sys
import anndata, anndata.experimental, anndata.io, mudata, zarr

def members():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("anndata", "mudata", "zarr"):
            for attribute, value in vars(module).items():
                found[f"{name}.{attribute}"] = value
                if inspect.isclass(value) and value.__module__ == name:
                    for member in dir(value):
                        found[f"{value.__name__}.{member}"] = inspect.getattr_static(value, member, None)
    # Python keeps its own records under such names, as of the warnings that a module has given.
    return {name: value for name, value in found.items() if callable(value) or not name.endswith("__")}

def replaced():
    now = members()
    return sorted(name for name in before if now.get(name) is not before[name])

# zarr sets up its own lock on first use.
study = anndata.read_zarr("study.zarr")
before = members()
seen = {}
import dmrkit as dk
for module in pkgutil.walk_packages(dk.__path__, "dmrkit."):
    importlib.import_module(module.name)
dk.io.write_zarr(study, "second.zarr")
seen["in memory"] = replaced()

with open("sent", "rb") as file:
    received = pickle.load(file)
try:
    received.write_zarr("study.zarr")
except FileExistsError:
    seen["refused"] = True
dk.tl.ewas(mudata.MuData({"meth": dk.io.read_zarr("second.zarr")}), "group", inference="published")
seen["on disk"] = replaced()
print(json.dumps(seen))
"""


def test_nothing_is_replaced_but_zarrs_erasing_once_a_stored_study_arrives(tmp_path):
    study = dk.datasets.simulate(12, 40, n_regions=0)
    # Each column costs several files.
    study.obs = study.obs[["group"]]
    study.var = study.var[["Chromosome", "Start", "End"]]
    study.uns = {}
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    (tmp_path / "sent").write_bytes(pickle.dumps(dk.io.read_zarr(tmp_path / "study.zarr")))
    seen = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path))
    assert seen == {"in memory": [], "refused": True, "on disk": ["LocalStore.clear", "LocalStore.delete_dir"]}
