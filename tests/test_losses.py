"""Nothing that a user owns is lost: no input, no file of their own, no entry of their object."""

import contextlib
import errno
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
import zarr

import dmrkit as dk
from dmrkit._cli import main, pipeline


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Return a folder with one study in every form."""
    folder, study = tmp_path_factory.mktemp("originals"), dk.datasets.simulate(30, 40, n_regions=0)
    study.obs, study.var, study.uns = study.obs[["group"]], study.var.iloc[:, :3], {}
    for name, table in {"ewas": study.to_df().T, "scan": study.obs, "dmrff": study.var}.items():
        table.to_csv(folder / f"{name}.tsv", sep="\t")
    dk.io.write_regions(dk.get.ranges(study), folder / "rda.bed")
    study.write_h5ad(folder / "study.h5ad")
    dk.io.write_zarr(study, folder / "study.zarr")
    return folder


def from_tables(folder):
    paths = [folder / name for name in ("ewas.tsv", "scan.tsv", "dmrff.tsv", "rda.bed")]
    study = dk.io.read_betas(paths[0], samples=paths[1], probes=paths[2], genome="hg19")
    dk.tl.region_mean(study, "group", region=paths[3])
    options = ["--samples", paths[1], "--probes", paths[2], "--genome", "hg19", "--region", paths[3]]
    return study, paths, [paths[0], *options]


def from_h5ad(folder, mode):
    return ad.read_h5ad(folder / "study.h5ad", backed=mode), [folder / "study.h5ad"], [folder / "study.h5ad"]


def from_zarr(folder):
    store = folder / "study.zarr"
    return dk.io.read_zarr(store), [store, store / "X", store / "zarr.json", store / "X/c/0/0", folder], [store]


def run_into(command, path):
    main(["run", *map(str, command), "--variable", "group", "--out", str(path.parent), "--overwrite"])


OURS = {
    "write_zarr": lambda study, path, _: dk.io.write_zarr(study, path),
    "write_regions": lambda study, path, _: dk.io.write_regions(dk.get.regions(study, "ewas"), path),
    "dmrff_summary": lambda study, path, _: dk.tl.dmrff_summary(study, "group", path=path),
    "report": lambda study, path, _: dk.pl.report(study, path, "ewas"),
    "store": lambda study, path, _: dk.io.read_betas(study.to_df().T, store=path),
}
OF_STORES = {
    "itself": lambda study, path, _: study.write_zarr(path),
    "a copy": lambda study, path, _: study.copy().write_zarr(path),
    "a slice": lambda study, path, _: study[:9, :9].write_zarr(path),
    "a slice in memory": lambda study, path, _: ad.io.write_zarr(path, study[:9].to_memory()),
    "a join": lambda study, path, _: ad.concat([study[:9], study[9:]]).write_zarr(path),
    "in a MuData": lambda study, path, _: md.MuData({"meth": study}).write_zarr(path),
}
COMMAND = {"run": lambda _, path, command: run_into(command, path)}
SOURCES = {
    "tables": (from_tables, OURS | COMMAND),
    "h5ad": (lambda folder: from_h5ad(folder, None), OURS | COMMAND),
    "backed": (lambda folder: from_h5ad(folder, "r"), OURS),
    "zarr": (from_zarr, OURS | OF_STORES),
}


def spellings(path, writer, links):
    """Return a path as it is, by a detour and, where the writer is given a file, by a link."""
    found = [path, path.parent / ".." / path.parent.name / path.name]
    if writer != "run":
        suffix = {"write_regions": ".tsv", "dmrff_summary": ".h5ad"}.get(writer, "")
        link = links / f"link{len(list(links.iterdir()))}{suffix}"
        link.symlink_to(path)
        found.append(link)
    return found


@pytest.mark.parametrize("source", SOURCES)
def test_no_writer_loses_a_byte_of_its_input(originals, source, tmp_path):
    folder, (read, writers) = shutil.copytree(originals, tmp_path / "data"), SOURCES[source]
    (links := tmp_path / "links").mkdir()
    study, paths, command = read(folder)
    dk.tl.ewas(study, "group")
    before = contents(folder)
    for turn, (name, write) in enumerate(writers.items()):
        for number, path in enumerate(paths):
            # Each writer meets each path and each spelling.
            every = spellings(path, name, links)
            for spelt in every if len(paths) == 1 else [every[(turn + number) % len(every)]]:
                with contextlib.suppress(OSError, ValueError, SystemExit):
                    write(study, spelt, command)
                assert contents(folder).items() >= before.items(), (name, spelt)


def test_a_store_can_be_replaced_once_nothing_reads_from_it(study, tmp_path):
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    dk.io.read_zarr(tmp_path / "study.zarr")[:10].to_memory().write_zarr(tmp_path / "study.zarr")
    np.testing.assert_array_equal(dk.io.read_zarr(tmp_path / "study.zarr").X, study.X[:10])


@pytest.mark.parametrize("part", ["X", "layers/detection_p", "obs/group/codes"])
def test_a_store_with_a_missing_chunk(study, tmp_path, part):
    study.layers["detection_p"], path = np.zeros(study.shape), tmp_path / "study.zarr"
    dk.io.write_zarr(study, path)
    opened = dk.io.read_zarr(path)
    shutil.rmtree(path / part / "c")
    with pytest.raises(ValueError, match=f"study.zarr lacks chunks of {part}"):
        dk.io.read_zarr(path)
    if not part.startswith("obs"):
        with pytest.raises(OSError, match=r"study\.zarr is damaged"):
            dk.tl.ewas(opened, "group")


def test_anndatas_stores_may_leave_out_zeros_but_no_betas(study, tmp_path, capsys):
    study.layers["detection_p"], path = np.zeros(study.shape), tmp_path / "study.zarr"
    study.write_zarr(path)
    assert not np.asarray(dk.io.read_zarr(path).layers["detection_p"]).any()
    shutil.rmtree(path / "X/c")
    with pytest.raises(SystemExit):
        run_into([path], tmp_path / "out" / "any")
    assert "lacks chunks of X" in capsys.readouterr().err


@pytest.mark.parametrize("replaced", [False, True])
def test_a_store_that_is_moved_while_open(study, tmp_path, replaced):
    dk.io.write_zarr(study, path := tmp_path / "study.zarr")
    opened = dk.io.read_zarr(path)
    path.rename(tmp_path / "elsewhere.zarr")
    if replaced:
        dk.io.write_zarr(study[::-1].copy(), path)
    with pytest.raises(OSError, match=r"study\.zarr .*moved"):
        dk.tl.ewas(opened, "group")


def test_overwrite_replaces_only_what_a_run_wrote(originals, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: None)
    command, table = [originals / "study.h5ad", "--methods", "ewas"], tmp_path / "ewas.tsv"
    run_into(command, table)
    table.chmod(0o600)
    run_into(command, table)
    assert table.stat().st_mode & 0o777 == 0o600
    for mine in (tmp_path / "combp.tsv", table):
        mine.write_text("my own table")
        before = contents(tmp_path)
        with pytest.raises(SystemExit):
            run_into(command, table)
        assert f"{mine.name!r}, which dmrkit has no record of writing" in capsys.readouterr().err
        assert contents(tmp_path) == before
        mine.unlink()


def test_a_replaced_file_keeps_its_mode_and_its_links(study, tmp_path):
    target, link = tmp_path / "private.tsv", tmp_path / "link.tsv"
    target.touch(0o600)
    link.symlink_to(target)
    dk.io.write_regions(dk.get.ranges(study), link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert len(pd.read_csv(target, sep="\t")) == 400


def test_a_file_that_was_read_can_be_written_again_as_it_is(study, tmp_path):
    for _ in range(2):
        dk.io.write_regions(dk.get.ranges(study)[:5], tmp_path / "regions.bed")
        dk.tl.region_mean(study, "group", region=tmp_path / "regions.bed")
        dk.tl.dmrff_summary(study, "group", path=tmp_path / "summary.h5ad")
    with pytest.raises(FileExistsError, match="was read as an input"):
        dk.io.write_regions(dk.get.regions(study, "region_mean"), tmp_path / "regions.bed")


@pytest.mark.parametrize(
    ("slot", "tool"),
    [
        *((slot, lambda study: dk.tl.ewas(study, "group", key_added="mine")) for slot in ("uns", "varm")),
        *((slot, lambda study: dk.pp.sva(study, "group", key_added="mine")) for slot in ("uns", "obsm")),
        ("varm", lambda study: dk.tl.annotate(study, key_added="mine")),
        ("uns", lambda study: dk.tl.segment_blocks(study, key_added="mine")),
    ],
)
def test_key_added_keeps_the_users_entry(study, slot, tool):
    entries = {"uns": {"params": {"tool": "pipette"}}, "varm": np.ones((400, 1)), "obsm": np.ones((80, 1))}
    getattr(study, slot)["mine"] = entries[slot]
    with pytest.raises(ValueError, match=rf"{slot}\['mine'\] is not a result of dmrkit"):
        tool(study)
    assert getattr(study, slot)["mine"] is entries[slot]


def test_qc_metrics_keep_the_users_column(study):
    dk.pp.qc_metrics(dk.pp.qc_metrics(study, copy=True))
    study.obs["mean"] = 1.0
    with pytest.raises(ValueError, match="obs has your own 'mean'"):
        dk.pp.qc_metrics(study)


def test_a_joined_study_can_be_analysed_under_the_same_key(study):
    dk.tl.ewas(study, "group")
    joined = ad.concat([study[:40], study[40:]], merge="same")
    dk.tl.ewas(joined, "sex")
    assert joined.varm["ewas"]["pvalue"].equals(dk.tl.ewas(study, "sex", copy=True).varm["ewas"]["pvalue"])


def test_a_store_may_be_edited(study, tmp_path):
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    root = zarr.open_group(tmp_path / "study.zarr", use_consolidated=False)
    ad.io.write_elem(root, "obs", study.obs.assign(dose=0))
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(root.store)
    assert not dk.io.read_zarr(tmp_path / "study.zarr").obs["dose"].any()


def test_a_replaced_result_leaves_nothing_behind(study):
    dk.tl.ewas(study, "group", key_added="key")
    dk.pp.sva(study, "group", key_added="key")
    assert ("key" in study.varm, "key" in study.obsm) == (False, True)


def test_a_full_disk_is_one_error_and_costs_nothing(study, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "a temporary file")

    (tmp_path / "hits.tsv").write_text("earlier")
    monkeypatch.setattr("pyarrow.csv.write_csv", full)
    with pytest.raises(OSError, match=r"Could not write .*hits\.tsv: No space left"):
        dk.io.write_regions(dk.get.ranges(study), tmp_path / "hits.tsv")
    assert contents(tmp_path) == {tmp_path / "hits.tsv": b"earlier"}


def test_an_edit_of_a_called_function_reaches_the_cached_kernel(tmp_path):
    kernels = tmp_path / "dmrkit" / "_kernels"
    kernels.mkdir(parents=True)
    shutil.copy(Path(dk.__file__).parent / "_kernels" / "jit.py", kernels)
    shutil.copytree(Path(dk.__file__).parent / "_utils", kernels.parent / "_utils")
    (kernels.parent / "__init__.py").touch()
    source = "from dmrkit._kernels.jit import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
    (kernels / "outer.py").write_text(source.format("from dmrkit._kernels import inner", "run", "inner.value()"))
    script = "from dmrkit._kernels.outer import run; print(run(), len(run.stats.cache_hits))"
    printed = []
    for value in (1, 1, 20):
        (kernels / "inner.py").write_text(source.format("", "value", value))
        printed.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split())
    assert printed == [["1", "0"], ["1", "1"], ["20", "0"]]


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_writers_that_run_out_of_room_say_so_once(originals, tmp_path):
    script = f"""
import resource, signal, anndata, dmrkit as dk
study = anndata.read_h5ad({str(originals / "study.h5ad")!r}, backed="r")
dk.tl.dmrff_summary(study, "group")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for write in (
    lambda: dk.tl.dmrff_summary(study, "group", path="a.h5ad"),
    lambda: dk.io.write_zarr(study, "a.zarr"),
    lambda: dk.io.read_betas({str(originals / "ewas.tsv")!r}, store="b.zarr"),
    lambda: dk.io.write_regions(dk.get.ranges(study).assign(note="x" * 200), "c.tsv"),
):
    try:
        write()
    except OSError as error:
        print(error.strerror.split(":")[0])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [f"Could not write {name}" for name in ("a.h5ad", "a.zarr", "b.zarr", "c.tsv")]
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
