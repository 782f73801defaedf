"""A run loses no input, leaves nothing behind if it fails, can be repeated, and advises only steps that work."""

import copy
import gc
import logging
import pickle
import re
import shlex
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from test_command import fails
from test_losses import contents

import dmrkit as dk
from dmrkit._cli import advice, main, pipeline, plan, repeat
from dmrkit._cli.options import make_parser

PARSER = make_parser()
STUDY = "betas.tsv --samples samples.tsv --probes probes.tsv --genome hg19 --variable group --jobs 1"
RUN = f"run {STUDY} --methods ewas --inference published".split()


def flags_of(command):
    return {flag for action in PARSER.options_of(command) for flag in action.option_strings}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: None)
    study = dk.datasets.simulate(42, 100, n_regions=1, effect=3, large_region=False)
    study.var["masked"] = np.arange(100) < 5
    study.obs["plate"] = np.repeat([f"2021-03-{day:02}" for day in range(1, 15)], 3)
    for name, table in {"betas": study.to_df().T, "samples": study.obs, "probes": study.var}.items():
        table.to_csv(f"{name}.tsv", sep="\t")
    return study


def test_overwrite_spares_the_input_of_every_option(files, tmp_path, capsys, monkeypatch):
    main([*RUN, "--out", "out"])
    Path("link.bed").symlink_to("out/ewas.bed")
    monkeypatch.setattr(plan, "read_gene_sets", lambda _: None)
    before = contents(tmp_path)
    starts = {"run": RUN, "meta": ["meta", "a.tsv", "b.tsv"]}
    for command, start in starts.items():
        for action in PARSER.options_of(command):
            if action.type in (repeat.path, repeat.name_or_path) and action.option_strings and action.dest != "store":
                arguments = [*start, action.option_strings[0], "link.bed", "--out", "out", "--overwrite"]
                assert "holds the input 'ewas.bed'" in fails(arguments, capsys), action.dest
    summarize = ["summarize", *STUDY.split(), "--out", "samples.tsv", "--overwrite"]
    assert "is an input" in fails(summarize, capsys)
    assert contents(tmp_path) == before


def test_overwrite_spares_an_input_that_no_option_names(files, tmp_path, capsys, monkeypatch):
    main([*RUN, "--out", "out"])
    before = contents(tmp_path)
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: dk.io.read_sumstats("out/ewas.tsv", genome="hg19"))
    assert "holds the input 'ewas.tsv'" in fails([*RUN, "--out", "out", "--overwrite"], capsys)
    assert contents(tmp_path) == before


def test_a_run_with_a_store_and_names_that_folders_have_is_repeated(files, tmp_path, monkeypatch, capsys):
    Path("masked").mkdir()
    Path("chr1").touch()
    main([*RUN, "--mask", "--region", "chr1", "--store", "values.zarr", "--out", "first"])
    assert "values.zarr exists" in fails([*RUN, "--store", "values.zarr", "--out", "typed"], capsys)
    store = contents(tmp_path / "values.zarr")
    monkeypatch.chdir("masked")
    main(["run", "@../first/dmrkit-settings.txt", "--out", "again"])
    main(["run", "@again/dmrkit-settings.txt", "--out", "again", "--overwrite"])
    for name in ("ewas.tsv", "rda.tsv", repeat.NAME):
        assert Path("again", name).read_text() == Path("../first", name).read_text()
    assert contents(tmp_path / "values.zarr") == store
    np.testing.assert_allclose(dk.io.read_zarr("../values.zarr")[:, files.var_names].X, files.X)


@pytest.mark.parametrize("command", [[*RUN, "--out", "out"], ["summarize", *STUDY.split(), "--out", "out.tsv"]])
def test_a_run_that_stops_leaves_no_store(files, tmp_path, capsys, monkeypatch, command):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = set(tmp_path.iterdir())
    command = [*command, "--store", "values.zarr"]
    assert "'agee' is not a column" in fails([*command, "--covariates", "agee"], capsys)
    with monkeypatch.context() as patch:
        patch.setattr(dk.pp, "filter_probes", interrupt)
        assert "nothing was written" in fails(command, capsys)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "dask", None)
        assert "need dask" in fails(command, capsys)
    assert set(tmp_path.iterdir()) == before
    main(command)
    assert dk.io.read_zarr("values.zarr").shape == files.shape


def test_the_advice_to_declare_a_factor_works(files, capsys):
    command = [*RUN, "--variable", "plate", "--out", "out"]
    assert "name it in --factor" in fails(command, capsys)
    main([*command, "--factor", "plate"])
    assert len(ad.read_h5ad("out/study.h5ad").uns["ewas"]["params"]["terms"]) == 13


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("run", "Use correction='fdr_bh'.", "Use --error-rate fdr."),
        ("run", "It counts from 0. Drop zero_based=False.", "It counts from 0. Drop --positions-from."),
        ("run", "'dose=5' is no level. Pass group=.", "'dose=5' is no level. Pass --group."),
        ("run", "Pass probes=, with a lower min_match=.", "Pass probes=, with a lower min_match= (in Python)."),
        ("meta", "Say which with zero_based=.", "Say which with zero_based= (in Python)."),
        ("meta", "Pass rescale={'my cohort': -1}.", "Pass --rescale 'my cohort=-1'."),
    ],
)
def test_advice_is_for_the_command_at_hand(command, message, expected):
    assert advice.in_flags(message, flags_of(command)) == expected


def test_the_commands_own_messages_name_only_options_that_exist():
    known = set().union(*map(flags_of, PARSER.commands), ["--version"])
    for source in Path(advice.__file__).parent.glob("*.py"):
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", source.read_text("utf-8"))) <= known, source.name


def test_the_advice_of_a_warning_is_an_option(monkeypatch, capsys):
    logger = logging.getLogger("dmrkit")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [])
    with advice.warnings_in_flags(flags_of("run")):
        logger.warning("Use correction='fdr_bh'")
    advised = shlex.split(capsys.readouterr().err.removeprefix("Use "))
    assert PARSER.parse_args([*RUN, "--out", "out", *advised]).error_rate == "fdr"
    assert not logger.handlers


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda study: pickle.loads(pickle.dumps(study))])
def test_a_duplicate_of_a_study_guards_its_store(study, tmp_path, duplicate):
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    opened = duplicate(dk.io.read_zarr(tmp_path / "study.zarr"))
    gc.collect()
    with pytest.raises(FileExistsError, match="would erase"):
        opened.write_zarr(tmp_path / "study.zarr")
    np.testing.assert_array_equal(opened.X, study.X)


def test_a_store_has_portable_names_and_gives_the_real_ones_back(study, tmp_path):
    names = ["age:ch1", "age_ch1", "AGE", "why?", "dose mg/kg", "aux", "no."]
    study.obs[names] = np.arange(80 * len(names)).reshape(80, -1)
    study.obs = study.obs.rename_axis("id:1").assign(site=pd.Categorical(np.tile(list("abcd"), 20)))
    study.layers["a|b"] = study.X / 2
    dk.tl.ewas(study, "~ site:age", inference="published", key_added="site:age")
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    paths = [path.relative_to(tmp_path).as_posix().lower() for path in tmp_path.rglob("*")]
    assert not [path for path in paths if re.search(r'[<>:"|?*]|\.$|/aux$', path)]
    assert len(set(paths)) == len(paths)

    opened = dk.io.read_zarr(tmp_path / "study.zarr")
    pd.testing.assert_frame_equal(opened.obs, study.obs)
    pd.testing.assert_frame_equal(opened.varm["site:age"], study.varm["site:age"], check_categorical=False)
    np.testing.assert_array_equal(opened.layers["a|b"], study.X / 2)
    assert ad.read_zarr(tmp_path / "study.zarr").obs["why_"].equals(study.obs["why?"])


def test_the_advice_for_candidates_works(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ids = [f"cg{number:08d}" for number in range(300)]
    for name in "ab":
        table = pd.DataFrame(
            {"probe_id": ids, "estimate": rng.normal([0.08, -0.08] * 150, 0.01), "se": rng.uniform(0.009, 0.011, 300)}
        )
        table.to_csv(f"{name}.tsv", sep="\t", index=False)
    assert "pass --candidates" in fails(["meta", "a.tsv", "b.tsv", "--out", "out"], capsys)
    main(["meta", "a.tsv", "b.tsv", "--candidates", "--out", "out"])
    assert len(pd.read_csv("out/meta.tsv", sep="\t")) == 300
