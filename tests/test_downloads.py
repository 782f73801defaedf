"""GEO's series matrices, and downloads from a server on this machine."""

import errno
import gzip
import hashlib
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from test_read_betas import saved

import dmrkit as dk
from dmrkit.io import _download, _read_geo

HEAD = """!Series_title\t"Made up, for a test"

!Sample_title\t"first"\t"second"
!Sample_geo_accession\t"GSM1"\t"GSM2"
!Sample_characteristics_ch1\t"age: 32"\t"sex: F"
!Sample_characteristics_ch1\t"sex: M"\t"age: 40.5"
!Sample_characteristics_ch1\t"cells/ml: NA"\t"cells/ml: 7"
!Sample_characteristics_ch1\t"plate: 2"\t"plate: 10"
!Sample_characteristics_ch1\t""\t"time: 10:30"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"
"""
END = "!series_matrix_table_end\n"
SERIES = HEAD + '"cg01"\t0.25\tnull\n"cg02"\t\t0.5\n' + END
ADDRESS = "/GSE41nnn/GSE41169/matrix/GSE41169_series_matrix.txt.gz"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve ``files``: by address, the content and the length to announce."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            content, length = self.server.files.get(self.path, (None, None))
            self.send_response(404 if content is None else 200)
            if length:
                self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(content or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.files, http.requests, http.url = {}, [], f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setenv("DMRKIT_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_read_geo, "GEO", http.url)
        monkeypatch.setattr(_download, "GITHUB", http.url)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def test_series_by_accession_is_downloaded_once(server):
    server.files[ADDRESS] = gzip.compress(SERIES.encode()), None
    dk.io.read_geo("GSE41169")
    study = dk.io.read_geo("GSE41169")
    assert server.requests == [ADDRESS]
    assert_array_equal(study.X, [[0.25, np.nan], [np.nan, 0.5]])
    assert study.obs.loc["GSM2"].to_dict() == {
        "title": "second",
        "age": 40.5,
        "sex": "F",
        "cells_ml": 7,
        "plate": "10",
        "time": "10:30",
    }
    assert study.obs.loc["GSM1"].dropna().to_dict() == {"title": "first", "age": 32, "sex": "M", "plate": "2"}


def test_series_without_values(tmp_path):
    file = saved(HEAD + END, tmp_path / "series.txt")
    with pytest.raises(ValueError, match="pass it as values="):
        dk.io.read_geo(file)
    study = dk.io.read_geo(file, values=pd.DataFrame({"second": [0.2], "first": [0.1]}, ["cg01"]))
    assert study.obs["geo_accession"].to_dict() == {"second": "GSM2", "first": "GSM1"}


def test_truncated_series(tmp_path):
    with pytest.raises(ValueError, match="cut short"):
        dk.io.read_geo(saved(SERIES.removesuffix(END), tmp_path / "series.txt"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((None, None), "404"),
        ((gzip.compress(SERIES.encode(), mtime=0)[:50], 500), "IncompleteRead"),
        ((gzip.compress(SERIES.encode(), mtime=0)[:50], None), "ended before"),
        ((b"<html>Please log in</html>", None), "Not a gzipped file"),
        ((b"x" * 2**21, 2**40), "50 GiB, which is the limit"),
    ],
    ids=["absent", "interrupted", "silently interrupted", "a page", "too large"],
)
def test_failed_downloads_leave_nothing_behind(server, answer, cause):
    server.files[ADDRESS] = answer
    with pytest.raises(OSError, match=f"(?s){server.url}{ADDRESS}.*{cause}.*put it at.*or pass its path"):
        dk.io.read_geo("GSE41169")
    assert list(_download.cache_folder().iterdir()) == []


def test_checksums_guard_the_cache(server):
    server.files["/study.rda"] = b"right", None
    checksum = hashlib.sha256(b"right").hexdigest()
    _download.fetch(f"{server.url}/study.rda", checksum).write_bytes(b"spoilt")
    assert _download.fetch(f"{server.url}/study.rda", checksum).read_bytes() == b"right"
    server.files["/databio/COCOA/fcbc3d0f29f5e82248baf98b8f55df4ee2eb826a/data/brcaMCoord1.RData"] = b"wrong", None
    with pytest.raises(OSError, match="does not match the known hash"):
        dk.datasets.breast()


def refusing(number):
    def refuse(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.mark.parametrize("number", [errno.EACCES, errno.EROFS])
def test_a_read_only_folder_serves_what_it_has(server, monkeypatch, number):
    server.files = {"/old": (b"old", None), "/new": (b"new", None)}
    checksum = hashlib.sha256(b"old").hexdigest()
    _download.fetch(f"{server.url}/old", checksum)
    # Permissions would not stop a test that runs as root.
    for name in ("NamedTemporaryFile", "mkdtemp"):
        monkeypatch.setattr(tempfile, name, refusing(number))
    assert _download.fetch(f"{server.url}/old", checksum).read_bytes() == b"old"
    assert len(_download.kept_table("table", lambda: pd.DataFrame({"a": [1]}))) == 1
    with pytest.raises(OSError, match=f"^Could not keep new in .*cache: {os.strerror(number)}. Set .* DMRKIT_DATA"):
        _download.fetch(f"{server.url}/new")


def test_a_full_disk_leaves_nothing_behind(server, monkeypatch):
    def pieces(*args):
        yield b"half"
        refusing(errno.ENOSPC)()

    def write(table, path):
        path.write_bytes(b"half")
        refusing(errno.ENOSPC)()

    server.files["/new"] = b"new", None
    monkeypatch.setattr(_download, "progress", pieces)
    monkeypatch.setattr(pd.DataFrame, "to_parquet", write)
    with pytest.raises(OSError, match=r"^Could not keep new in .*: No space left on device. Set .* DMRKIT_DATA"):
        _download.fetch(f"{server.url}/new")
    assert len(_download.kept_table("table", lambda: pd.DataFrame({"a": [1]}))) == 1
    assert list(_download.cache_folder().iterdir()) == []


def test_no_home_folder(monkeypatch):
    monkeypatch.delenv("DMRKIT_DATA", raising=False)
    monkeypatch.setattr(Path, "expanduser", Mock(side_effect=RuntimeError))
    with pytest.raises(OSError, match=r"no home folder .* DMRKIT_DATA"):
        _download.cache_folder()


def test_downloads_are_as_readable_as_other_files(server, tmp_path):
    server.files["/new"] = b"new", None
    (tmp_path / "other").touch()
    assert _download.fetch(f"{server.url}/new").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_damaged_table_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DMRKIT_DATA", str(tmp_path))
    (tmp_path / "table.parquet").write_bytes(b"PAR1")
    _download.kept_table("table", lambda: pd.DataFrame({"a": [1]}))
    assert _download.kept_table("table", pytest.fail)["a"].item() == 1
