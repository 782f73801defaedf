"""GEO's series matrices, and downloads from a server on this machine."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from test_manifests import ZHOU
from test_read_betas import saved

import dmrkit as dk
from dmrkit.io import _download, _geo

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
        monkeypatch.setattr(_geo, "GEO", http.url)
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
        ((gzip.compress(SERIES.encode())[:50], 500), "IncompleteRead"),
        ((gzip.compress(SERIES.encode())[:50], None), "ended before"),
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


def test_manifest_by_name(server):
    address = "/zhou-lab/InfiniumAnnotationData/v8.1/Anno/EPICv2/EPICv2.hg38.manifest.tsv.gz"
    server.files[address] = gzip.compress(ZHOU.encode()), None
    study = dk.io.read_betas(pd.DataFrame(0.5, ["cg02", "cg01"], ["a"]), probes="epicv2", genome="hg38")
    assert study.var["End"].tolist() == [9, 150]
