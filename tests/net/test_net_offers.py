"""A tool accepts what its docstring offers."""

import inspect
import re

import numpy as np
import pytest
from net import studies, tools

import dmrkit as dk
from dmrkit._core.results import result_keys


def offering(argument, words):
    """Run a test for the tools whose description of an argument has some words."""

    def description(name):
        found = re.search(rf"^{argument}\n((?:    .*\n)+)", inspect.getdoc(getattr(dk.tl, name)), re.M)
        return " ".join(found[1].split()) if found else ""

    names = [name for name in tools.NAMES if re.search(words, description(name))]
    assert "ewas" in names
    return pytest.mark.parametrize("name", names)


@offering("variable", "jointly")
def test_several_variables(name):
    study = studies.make("arrays")
    study.obs["dose"] = np.arange(study.n_obs) % 5 + 0.5
    holder, _ = tools.run(name, study, variable=["group", "dose"], key_added="joint")
    assert len(holder.uns["joint"]["params"]["terms"]) == 2


@offering("scale", '^``"beta"``, ``"m"`` or ``"linear"``')
def test_the_linear_scale(name):
    holder, _ = tools.run(name, studies.make("arrays"), scale="linear", key_added="linear")
    params = holder.uns[result_keys(holder, name)[0] if holder.n_obs else "ewas"]["params"]
    assert "linear" in (params.get("scale"), params.get("effect"))
