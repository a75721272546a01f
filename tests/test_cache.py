import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from common import cache
from common.code_digest import compute_code_digest
from common.preprocessing.step import Preprocessing


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path))
    return cache.CacheNamespace("things")


def write_old_entries(namespace, *keys):
    """Write an entry of 1,000 bytes to `namespace` for each of `keys`, the first with the oldest access time."""
    for age, key in enumerate(keys):
        namespace.write_entry(key, bytes(996))
        os.utime(namespace.directory / key, (1000 + age, 1000 + age))


def test_a_damaged_entry_is_absent(namespace):
    namespace.write_entry("a", b"content")
    assert bytes(namespace.read_entry("a")) == b"content"
    (namespace.directory / "a").write_bytes((namespace.directory / "a").read_bytes().replace(b"c", b"k", 1))
    assert namespace.read_entry("a") is None


def test_entries_are_evicted_in_lru_order(namespace, monkeypatch):
    write_old_entries(namespace, "oldest", "older", "old")
    monkeypatch.setenv("XAIMED_CACHE_GB", "0.000002")
    cache.trim_cache()
    assert sorted(path.name for path in namespace.directory.iterdir()) == ["old", "older"]


def test_clearing_spares_what_a_live_run_uses_and_the_users_files(namespace, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    write_old_entries(namespace, "used", "idle")
    assert namespace.has_entry("used")
    cache.trim_cache(0)
    assert [path.name for path in namespace.directory.iterdir()] == ["used"]
    assert (tmp_path / "thesis.txt").exists()


def test_a_reader_never_sees_a_partial_write(namespace):
    content = os.urandom(200_000)

    def write_and_read(_):
        namespace.write_entry("key", content)
        return bytes(namespace.read_entry("key"))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {content}


def test_a_full_disk_is_named(namespace, monkeypatch):
    def fail_to_open(path, flags):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "_open_private_file", fail_to_open)
    with pytest.raises(OSError, match=f"No space left on device: '{namespace.directory}'"):
        namespace.write_entry("a", b"content")


def test_a_code_digest_follows_helpers_and_constants_but_not_comments():
    def compute_digest(source):
        exec(source, variables := {"__name__": "notebook"})
        return compute_code_digest(variables["Step"])

    source = "GAIN = 2\ndef scale(x): return GAIN * x\nclass Step:\n def call(self, x): return [scale(v) for v in x]"
    edits = [source, source.replace("= 2", "= 3"), source.replace("* x", "+ x"), source.replace("(v)", "(-v)")]
    assert len(set(map(compute_digest, edits))) == 4
    assert compute_digest(f"# a comment\n{source}") == compute_digest(source)


def test_a_code_digest_is_the_same_in_another_process():
    code = (
        "from common.preprocessing.step import Preprocessing as P; print(P(kind='without_overlays').compute_digest())"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == Preprocessing(kind="without_overlays").compute_digest()
