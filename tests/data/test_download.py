import hashlib
import io
import ssl
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock
from urllib.error import HTTPError, URLError

import pandas as pd
import pytest

from common.data.catalog import DATA_SETS, recognise_data_set
from common.data.download import download_data_set
from common.errors import InputError
from common.io import limits

CONTENT = bytes(range(256)) * 40


def make_zip(name="set/a.bin"):
    """Return a zip that holds CONTENT under `name`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, CONTENT)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.supports_ranges else 0
        server.request_offsets.append(offset)
        self.send_response(416 if offset >= len(server.body) else 206 if offset else 200)
        self.send_header("Content-Length", str(len(server.body) - offset))
        self.end_headers()
        self.wfile.write(server.body[offset : server.disconnect_offset])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.disconnect_offset, server.supports_ranges, server.request_offsets = (
            make_zip(),
            None,
            True,
            [],
        )

        def publish_entry(**checks):
            url = f"http://127.0.0.1:{server.server_port}/set.zip"
            monkeypatch.setitem(DATA_SETS, "local", replace(DATA_SETS["kvasir-v1"], url=url, **checks))

        server.publish_entry = publish_entry
        publish_entry()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_an_interrupted_download_resumes_at_its_offset(server, tmp_path, supports_ranges):
    server.publish_entry(size=len(server.body), sha256=hashlib.sha256(server.body).hexdigest())
    server.disconnect_offset, server.supports_ranges = 4000, supports_ranges
    with pytest.raises(InputError, match="again to resume"):
        download_data_set("local", tmp_path)
    assert not (tmp_path / "local").exists()

    server.disconnect_offset = None
    for _ in range(2):
        assert (download_data_set("local", tmp_path) / "set/a.bin").read_bytes() == CONTENT
    assert server.request_offsets == [0, 4000 if supports_ranges else 0]
    assert not list(tmp_path.glob("*.zip"))


def test_a_complete_archive_is_only_unpacked(server, tmp_path):
    (tmp_path / ".local.xaimed-download.zip").write_bytes(server.body)
    assert (download_data_set("local", tmp_path) / "set/a.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(
    "body, checks, cause",
    [
        (make_zip(), {"size": 5}, "instead of 5"),
        (make_zip(), {"sha256": "0" * 64}, "checksum"),
        (make_zip().replace(b"\x07\x08\x09", b"abc"), {}, "CRC"),
        (b"<html>Moved</html>", {}, "not a zip"),
        *((make_zip(name), {}, "outside its directory") for name in ("../a", "set/../../a", "..\\a")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_download_leaves_no_files(server, tmp_path, body, checks, cause):
    server.body = body
    server.publish_entry(**checks)
    with pytest.raises(InputError, match=cause):
        download_data_set("local", tmp_path / "out")
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_an_archive_that_unpacks_past_the_limit_is_refused(server, tmp_path, monkeypatch):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(100_000))
    server.body = buffer.getvalue()
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_BYTES", 50_000)
    with pytest.raises(InputError, match="once unpacked"):
        download_data_set("local", tmp_path)


@pytest.mark.parametrize("name, message", [("adni", "Apply at"), ("oasis", "Accept"), ("kvasir-2", "kvasir-v2")])
def test_what_cannot_be_downloaded_is_explained(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        download_data_set(name, tmp_path)


@pytest.mark.parametrize(
    "path, name",
    [
        ("/d/ADNI/999_S_9001/MPRAGE/I1", "adni"),
        ("/d/kvasir-dataset/polyps/a.jpg", "kvasir-v1"),
        ("/d/kvasir-dataset/kvasir-dataset-v2/polyps/a.jpg", "kvasir-v2"),
        ("/d/Kvasir-SEG/images/a.jpg", "kvasir-seg"),
        ("/d/custom/polyps/a.jpg", None),
    ],
)
def test_catalogued_data_is_recognised(path, name):
    assert recognise_data_set(pd.DataFrame({"path": [path], "subject": [""]})) == DATA_SETS.get(name)


@pytest.mark.parametrize(
    "paths, releases, years",
    [
        (["/d/Data/Mild/OAS1_9001_MR1_mpr-1_100.jpg"], "(OASIS-1)", ["2007"]),
        (["/d/train/MildDemented/mildDem9001.jpg"], "(OASIS-1)", ["2007"]),
        (["/d/OAS2_9001_MR1/RAW/mpr-1.nifti.hdr"], "(OASIS-2)", ["2010"]),
        (["/d/OAS1_9001_MR1/a.hdr", "/d/OAS2_9001_MR1/a.hdr"], "(OASIS-1 and OASIS-2)", ["2007", "2010"]),
    ],
)
def test_only_the_oasis_release_of_the_data_is_cited(paths, releases, years):
    entry = recognise_data_set(pd.DataFrame({"path": paths, "subject": ""}))
    assert entry.title == f"Open Access Series of Imaging Studies {releases}"
    assert [year for year in ("2007", "2010") if f"et al. {year}" in entry.citation] == years


@pytest.mark.parametrize(
    "error",
    [
        URLError(ssl.SSLCertVerificationError(1, "unable to get local issuer certificate")),
        HTTPError("", 404, "Not Found", {}, None),
    ],
    ids=["certificate", "not found"],
)
def test_a_failure_that_a_retry_cannot_fix_points_to_the_browser(tmp_path, monkeypatch, error):
    urlopen = Mock(side_effect=error)
    monkeypatch.setattr("common.data.download.urlopen", urlopen)
    with pytest.raises(InputError, match=r"in a browser.*pass it as DATA") as raised:
        download_data_set("kvasir-v1", tmp_path)
    assert "again" not in str(raised.value)
    assert urlopen.call_count == 1  # no second attempt without verification
