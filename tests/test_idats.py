"""Reading IDAT files: the format, the manifests, the sheets, and the corrections against plain calculations."""

import gzip
import hashlib
import re
import shutil
import struct
import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from test_downloads import server  # noqa: F401

import dmrkit as dk
from dmrkit.datasets._scanner import write_idat, write_manifest
from dmrkit.io._annotation import addresses, zhou
from dmrkit.io._idat.channel import Channel, count_addresses, read_channel

CHIP = "200000000001"
NAMES = [f"{CHIP}_R0{i}C01" for i in (1, 2, 3)]
RAW = {"correction": None, "max_detection_p": 1, "min_beads": 0, "signals": True}
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
# Two bead types, with the fields in another order than the scanner's and a length of two bytes.
BY_HAND = (
    struct.pack("<4sqi" + "Hq" * 6, b"IDAT", 3, 6, 1000, 76, 104, 80, 102, 84, 107, 92, 402, 94, 300, 98)
    + struct.pack("<i2H2i2B", 2, 300, 65535, 10, 99_000_000, 0, 200)
    + b"\x03123"
    + struct.pack("<i", 1)
    + b"\0\0\0\0\x82\x01"
    + b"x" * 130
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    dk.datasets.simulate_idats(folder := tmp_path_factory.mktemp("idats") / "study", 3, 800, mishaps=False)
    return folder


@pytest.fixture(scope="module")
def expected(original):
    return read(original)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "study")


def read(folder, source=None, **options):
    return dk.io.read_idats(source or folder, **{"probes": folder / "manifest.csv", "genome": "hg19"} | options)


def file(folder, i=0, colour="Grn"):
    return folder / CHIP / f"{NAMES[i]}_{colour}.idat"


def tables(folder):
    """Return the manifest's probes and controls."""
    assay, controls = (part.splitlines() for part in (folder / "manifest.csv").read_text().split("[Controls]\n"))
    probes = pd.read_csv(folder / "manifest.csv", skiprows=3, nrows=len(assay) - 4, index_col=0, dtype={"CHR": "str"})
    probes = probes.assign(a=probes["AddressA_ID"], b=probes["AddressB_ID"].fillna(0).astype(int))
    probes = probes.assign(red=probes["Color_Channel"] == "Red", Chromosome=probes["CHR"], End=probes["MAPINFO"])
    controls = pd.DataFrame([row.split(",") for row in controls], columns=["address", "type", "colour", "name"])
    return probes, controls.astype({"address": int})


def plain_signals(folder):
    """Return the first sample's M, U and whether each is red, and its channels by address."""
    probes = tables(folder)[0]
    green, red = (read_channel(file(folder, 0, colour)) for colour in ("Grn", "Red"))
    green, red = (pd.Series(own.means.astype(float), own.addresses) for own in (green, red))
    rows = [
        ((red if own.red else green)[own.b], (red if own.red else green)[own.a], own.red, own.red)
        if own.b
        else (green[own.a], red[own.a], False, True)
        for own in probes.itertuples()
    ]
    return pd.DataFrame(rows, probes.index, ["m", "u", "m_red", "u_red"]), green, red


def test_a_file_made_by_hand(tmp_path):
    (path := tmp_path / "a.idat").write_bytes(BY_HAND)
    channel = read_channel(path)
    assert [list(part) for part in channel[:3]] == [[10, 99_000_000], [300, 65535], [0, 200]]
    assert (channel.chip, channel.position, count_addresses(path)) == ("123", "", 2)


@pytest.mark.parametrize("suffix", [".idat", ".idat.gz"])
def test_every_truncation_is_an_error(tmp_path, suffix):
    content, path = gzip.compress(BY_HAND) if "gz" in suffix else BY_HAND, tmp_path / f"cut{suffix}"
    for end in range(len(content)):
        path.write_bytes(content[:end])
        with pytest.raises(ValueError, match=f"cut{suffix} is (cut short|not an IDAT)"):
            read_channel(path)


@QUICK
@given(
    st.lists(st.tuples(st.integers(0, 110), st.binary(min_size=1, max_size=8)), min_size=1, max_size=4), st.booleans()
)
def test_damaged_files_are_read_or_named(tmp_path_factory, changes, packed):
    content = bytearray(gzip.compress(BY_HAND, mtime=0) if packed else BY_HAND)
    for place, new in changes:
        content[place : place + len(new)] = new
    (path := tmp_path_factory.getbasetemp() / ("fuzz.idat" + ".gz" * packed)).write_bytes(content)
    try:
        channel = read_channel(path)
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017 (either outcome is right)
    else:
        assert len(channel.addresses) == len(channel.means) == len(channel.beads) <= len(BY_HAND) / 4


@pytest.mark.parametrize("place", [12, 76, 94, 98])
def test_a_claimed_size_takes_no_memory(tmp_path, place):
    (path := tmp_path / "a.idat").write_bytes(BY_HAND[:place] + b"\xff\xff\xff\x03" + BY_HAND[place + 4 :])
    tracemalloc.start()
    with pytest.raises(ValueError, match="cut short or damaged"):
        read_channel(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_raw_signals_are_those_of_the_files(original):
    plain = plain_signals(original)[0]
    study = read(original, **RAW)[:, plain.index]
    assert_array_equal(study.layers["methylated_signal"][0], plain["m"])
    assert_array_equal(study.layers["unmethylated_signal"][0], plain["u"])
    assert_allclose(study.X[0], plain["m"] / (plain["m"] + plain["u"]), 1e-6)
    assert list(study.var["design"] == "I") == list(plain["m_red"] == plain["u_red"])


def test_noob_and_detection_against_a_plain_calculation(original):
    (plain, *channels), (probes, controls) = plain_signals(original), tables(original)
    cpgs, found, p_values, norms = plain.index.str.startswith("cg"), {}, {}, []

    def huber(x):
        centre, scale = np.median(x), 1.4826 * stats.median_abs_deviation(x)
        for _ in range(100):
            centre = np.clip(x, centre - 1.5 * scale, centre + 1.5 * scale).mean()
        return centre, scale

    for red, channel in enumerate(channels):
        outside = channel[probes[cpgs & (probes["b"] > 0) & (probes["red"] != red)][["a", "b"]].to_numpy().ravel()]
        inside = pd.concat([plain[side][cpgs & (plain[f"{side}_red"] == red)] for side in "mu"])
        mean, sd = huber(outside)
        norm = channel[controls["address"][controls["type"] == ["NORM_C", "NORM_T"][red]]]
        shifted = np.r_[plain["m"], plain["u"], norm] - mean - sd**2 / (huber(inside)[0] - mean)
        signal = shifted + sd * stats.norm.pdf(shifted / sd) / stats.norm.cdf(shifted / sd) + 15
        norms.append(signal[2 * len(plain) :].mean())
        found[red] = signal[: 2 * len(plain)].reshape(2, -1) * norms[0] / norms[-1]
        p_values[red] = (outside.to_numpy() > plain[["m", "u"]].to_numpy().T[..., None]).mean(axis=-1)
    (m, u), p = (np.where(plain[["m_red", "u_red"]].T, own[1], own[0]) for own in (found, p_values))
    study = read(original, min_beads=8)[:, plain.index]
    assert_allclose(study.layers["detection_p"][0], p.min(axis=0), atol=1e-6)
    beads = pd.Series(*read_channel(file(original))[2::-2])
    fewest = np.minimum(
        beads[probes["a"]].to_numpy(), beads[probes["b"].where(probes["b"] > 0, probes["a"])].to_numpy()
    )
    assert_array_equal(study.layers["n_beads"][0], fewest)
    assert_allclose(study.X[0], np.where((p.min(axis=0) > 0.05) | (fewest < 8), np.nan, m / (m + u)), atol=1e-5)
    assert np.isnan(study.X[0]).sum() > 10


def test_names_of_geo_gzip_nesting_and_links(folder, expected, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for i, path in enumerate(sorted(folder.rglob("*.idat"))):
        (elsewhere / f"GSM{i // 2 + 1}_{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        (elsewhere / f"._{path.name}").write_text("macOS")
        path.unlink()
    (folder / CHIP / "link").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    replace_in(folder / "SampleSheet.csv", CHIP, f"{CHIP}.0")
    study = read(folder, samples=folder / "SampleSheet.csv")
    assert_array_equal(study.X, expected.X)
    assert list(study.obs["Sample_Name"]) == ["sample0000", "sample0001", "sample0002"]
    assert list(study.obs["beadchip_position"]) == ["R01C01", "R02C01", "R03C01"]


def test_a_sheet_as_the_source_picks_its_samples(folder, expected, tmp_path, caplog):
    file(folder, 1, "Red").unlink()
    (sheet := tmp_path / "sheets" / "s.csv").parent.mkdir()
    sheet.write_text(f"Basename;age\n../study/{CHIP}/{NAMES[2]};7,5\n..\\study\\{CHIP}\\{NAMES[0]};8\n")
    study = read(folder, sheet)
    assert_array_equal(study.X, expected.X[[0, 2]])
    assert list(study.obs["age"]) == [8, 7.5]
    assert f"Leaving out the IDAT files of '{NAMES[1]}'" in caplog.text
    with sheet.open("a") as lines:
        lines.write(f"{CHIP}_R08C01;9\n")
    with pytest.raises(FileNotFoundError, match=f"no IDAT files .* for '{CHIP}_R08C01'"):
        read(folder, sheet)


def rewrite(path, **parts):
    write_idat(path, read_channel(path)._replace(**parts))


def swap(folder):
    green, red = (file(folder, 0, colour).read_bytes() for colour in ("Grn", "Red"))
    file(folder).write_bytes(red)
    file(folder, 0, "Red").write_bytes(green)


def without_labels(folder):
    shutil.copy(file(folder, 1), file(folder))
    for colour in ("Grn", "Red"):
        rewrite(file(folder, 0, colour), chip="", position="")


def replace_in(path, old, new):
    path.write_text(re.sub(old, new, path.read_text()))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: file(at, 0, "Red").unlink(), "R01C01_Grn.idat has no red"),
        (lambda at: file(at, 1).write_bytes(file(at, 1).read_bytes()[:-3]), "R02C01_Grn.idat is cut short"),
        (lambda at: shutil.copy(file(at, 1), file(at)), "R01C01_Red.idat are of different samples: .*R02C01"),
        (without_labels, "R01C01_Red.idat are of different samples.*same beads"),
        (lambda at: shutil.copy(file(at), file(at, 0, "Red")), "R01C01_Red.idat hold the same channel"),
        (swap, "R01C01_Grn.idat holds the red channel"),
        (lambda at: shutil.copy(file(at), at), "several green"),
        (lambda at: shutil.copy(file(at), at / "a.idat"), "a.idat does not end in _Grn"),
        (lambda at: shutil.rmtree(at / CHIP), "no IDAT files in or below"),
        (
            lambda at: replace_in(at / "manifest.csv", r",[1-3](\d{7}),", r",9\1,"),
            "No manifest fits .*_Grn.idat.*manifest.csv has",
        ),
        (lambda at: replace_in(at / "manifest.csv", "AddressA_ID", "x"), "manifest.csv does not say which beads"),
        (lambda at: replace_in(at / "manifest.csv", r",Black,.*\n$", ""), "manifest.csv is cut short"),
        (lambda at: replace_in(at / "SampleSheet.csv", CHIP, "2.0E+11"), "SampleSheet.csv has lost digits"),
        (lambda at: replace_in(at / "SampleSheet.csv", "R03C01", "R04C01"), "not in .*SampleSheet.csv.*R03C01"),
    ],
)
def test_bad_input_is_named(folder, spoil, message):
    spoil(folder)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(folder, samples=folder / "SampleSheet.csv")


def test_probes_that_a_batch_lacks_are_missing(folder, expected):
    lost = tables(folder)[0]["a"].iloc[:5]
    for colour in ("Grn", "Red"):
        channel = read_channel(file(folder, 1, colour))
        kept = np.flatnonzero(~np.isin(channel.addresses, lost))[::-1]
        write_idat(file(folder, 1, colour), Channel(*(part[kept] for part in channel[:3]), *channel[3:]))
    wanted = expected.to_df().copy()
    wanted.loc[NAMES[1], lost.index] = np.nan
    assert_allclose(read(folder).X, wanted, atol=0.01)


@pytest.fixture
def known(original, monkeypatch, server, tmp_path):  # noqa: F811
    """Make the simulated array the 450K, with the Zhou lab's files and the controls on a server."""
    probes, controls = tables(original)
    rdata.write_rda(
        path := tmp_path / "c.rda",
        {
            "c": controls.rename(columns=str.title)
            .astype({"Address": "int32"})
            .astype({"Type": object, "Name": object})[["Address", "Type", "Name"]]
        },
    )
    server.files[f"/{addresses._SESAME}/c.rda"] = path.read_bytes(), None
    n = count_addresses(file(original))
    kind = addresses.Kind(
        range(n, n + 1),
        range(len(probes), len(probes) + 1),
        (f"{addresses._SESAME}/c.rda", hashlib.sha256(path.read_bytes()).hexdigest()),
    )
    monkeypatch.setitem(addresses.KINDS, "450k", kind)
    table = pd.DataFrame(
        {
            "CpG_chrm": probes["CHR"],
            "CpG_beg": probes["End"].astype("Int64") - 1,
            "address_A": probes["a"],
            "address_B": probes["AddressB_ID"].astype("Int64"),
            "channel": probes["Color_Channel"],
        }
    ).rename_axis("Probe_ID")
    table.loc["ctl_1", "address_A"] = 1
    for name, own in {
        "ordering": table.rename(columns={"address_A": "U", "address_B": "M"}).assign(
            col=table["channel"].str[0].fillna("2")
        )[["M", "U", "col"]],
        "hg38.coord": table[["CpG_chrm", "CpG_beg"]],
    }.items():
        content = gzip.compress(own.to_csv(sep="\t", na_rep="NA").encode())
        server.files[f"/{zhou.RELEASE}/HM450/HM450.{name}.tsv.gz"] = content, None
        monkeypatch.setitem(zhou.CHECKSUMS, f"HM450.{name}.tsv.gz", hashlib.sha256(content).hexdigest())
    table.to_csv(tmp_path / "zhou.tsv", sep="\t", na_rep="NA")
    return tmp_path / "zhou.tsv"


def test_the_array_is_told_and_its_manifest_downloaded(original, expected, known):
    for study in (dk.io.read_idats(original), read(original, probes=known, genome="hg38")):
        assert_array_equal(study.X, expected.X)
        assert_array_equal(study.var["Start"], expected.var["Start"])
        assert (set(study.obs["array_type"]), study.uns["dmrkit"]["genome"]) == ({"450k"}, "hg38")


def test_the_zhou_labs_manifest_works_offline(original, expected, known, server, caplog):  # noqa: F811
    server.files.clear()
    study = read(original, probes=known)
    assert "type I probes balance the dyes" in caplog.text
    assert_allclose(study.obsm["technical"]["dye_bias"], expected.obsm["technical"]["dye_bias"], 0.08)
    dk.pp.check_samples(study)
    assert "the control probes" in study.uns["sample_checks"]["skipped"]


def test_another_arrays_manifest_is_refused_though_its_addresses_fit(original, known, monkeypatch):
    monkeypatch.setitem(addresses.KINDS, "27k", addresses.KINDS["450k"]._replace(addresses=range(0)))
    with pytest.raises(ValueError, match=r"No manifest fits .*_Grn\.idat.*manifest\.csv is for the array '27k'"):
        read(original)


def test_arrays_are_joined_on_shared_probes_with_replicates_averaged(folder, known):
    dk.datasets.simulate_idats(other := folder.parent / "other", 1, 500, mishaps=False, rng=1)
    for path in list(other.rglob("*.idat")):
        path.rename(other / f"v2_{path.name[-8:]}")
    probes, controls = tables(other)
    first, second, third = *probes.index[probes["b"] == 0][:2], probes.index[probes["b"] > 0][0]
    names = {second: f"{first}_TC22"} | {name: f"{name}_TC21" for name in probes.index.drop(second)}
    write_manifest(other / "manifest.csv", probes.rename(index=names), controls)
    manifests = [folder / "manifest.csv", other / "manifest.csv"]
    alone, both = read(other).to_df().iloc[0], read(folder, [folder, other], probes=manifests)
    assert {f"{first}_TC21", f"{first}_TC22"} <= set(alone.index)
    assert list(both.obs["array_type"]) == ["450k"] * 3 + ["other"]
    assert set(both.var_names) == set(probes.index.drop(second))
    assert_allclose(both.to_df().iloc[3], alone.groupby(lambda name: name[:-5]).mean()[both.var_names], 1e-6)
    assert_array_equal(both.X[:3], read(folder)[:, both.var_names].X)
    assert both.var.loc[third, "design_other"] == "I"
    moved = np.nan_to_num(dk.pp.correct_type2(both, copy=True).X - both.X) != 0
    assert not moved[3, both.var["design_other"] == "I"].any()
    assert moved[3, (both.var["design_other"] == "II") & (both.var["design_450k"] == "I")].any()


def test_a_store_holds_the_same_study(original, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("dmrkit.io._zarr._WIDEST_CHUNK", 128)
    monkeypatch.setattr("dmrkit.io._idat.study._BLOCK_VALUES", 800)
    stored = read(original, store=tmp_path / "a.zarr")
    expected.write_h5ad(tmp_path / "a.h5ad")
    for study in (stored, ad.read_h5ad(tmp_path / "a.h5ad")):
        for name in (None, "detection_p", "n_beads"):
            assert_array_equal(study.layers[name], expected.layers[name])
        pd.testing.assert_frame_equal(study.obsm["technical"], expected.obsm["technical"])
        assert study.uns["dmrkit"] == expected.uns["dmrkit"]
