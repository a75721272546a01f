"""The rules for writing to a path that the user names. Every writer calls `check_replaceable`.

A file is replaced only if xaimed wrote it for the same purpose and its content is unchanged since. An output directory
records that in its inventory. A single file has no such directory, so its inventory is stored beside the cache.
"""

import fnmatch
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from common import files
from common.cache import create_private_directory, get_cache_root
from common.errors import InputError

INVENTORY_NAME, LOCK_NAME = ".xaimed.json", ".lock"
Inputs = Iterable[str | os.PathLike | None]
Inventory = dict[str, list[str]]
"""An output's relative path -> the digests that its content may have."""


def resolve_output_path(path: str | os.PathLike) -> Path:
    """Return the absolute `path`, with `~` expanded and links followed."""
    return Path(os.path.realpath(Path(path).expanduser()))


def check_replaceable(path: Path, recorded_digests: Sequence[str]) -> None:
    """Raise InputError unless `path` is absent, or a file whose content has one of `recorded_digests`."""
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_file():
        raise InputError(f"{path} exists and is not a regular file. Move it, or choose another --out.")
    if path.stat().st_size and files.compute_file_digest(path) not in recorded_digests:
        cause = "was edited after xaimed wrote it" if recorded_digests else "was not written by this xaimed command"
        raise InputError(f"{path} {cause}, so it is not replaced. Move it, or choose another --out.")


def check_inputs_outside(output_path: Path, inputs: Inputs) -> None:
    """Raise InputError if one of the paths in `inputs` is `output_path` or lies below it."""
    for path in (resolve_output_path(path) for path in inputs if path and "://" not in str(path)):
        if path.is_relative_to(output_path):
            raise InputError(f"--out {output_path} would replace or contain the input {path}. Choose another --out.")


@contextmanager
def write_output_file(path: str | os.PathLike, purpose: str, inputs: Inputs = ()) -> Iterator[Path]:
    """Check and lock an output file, and replace it atomically when the block succeeds.

    Args:
        path: The file that the user named.
        purpose: What the file is for, such as the command's name. Only a file of the same purpose is replaced.
        inputs: Paths that the command reads.

    Yields:
        The temporary path to write to.
    """
    path = resolve_output_path(path)
    check_inputs_outside(path, inputs)
    inventory_path = create_private_directory(get_cache_root() / "outputs") / files.compute_digest(str(path))
    with _acquire_lock(inventory_path.with_suffix(".lock"), path), ExitStack() as stack:
        recorded_digests = files.read_json(inventory_path).get(purpose, []) if inventory_path.exists() else []
        check_replaceable(path, recorded_digests)
        with _report_unwritable(path):
            stack.enter_context(_create_directory(path.parent))
            temporary_path = stack.enter_context(files.create_path_atomically(path))
        yield temporary_path
        check_replaceable(path, recorded_digests)
        current_digests = [files.compute_file_digest(file) for file in (path, temporary_path) if file.exists()]
        files.write_json({purpose: current_digests}, inventory_path)


@contextmanager
def write_output_directory(path: str | os.PathLike, purpose: str, inputs: Inputs = ()) -> Iterator[Path]:
    """Check and lock an output directory, and replace all its earlier outputs when the block succeeds.

    Args:
        path: The directory that the user named. The user's files in it are not touched.
        purpose: What the directory is for, such as the command's name.
        inputs: Paths that the command reads.

    Yields:
        The staging directory to write to.
    """
    with OutputDirectory(path, purpose, inputs).lock() as directory, directory.replace_files() as staging_directory:
        yield staging_directory


class OutputDirectory:
    """A directory that is new, empty, or was created by xaimed for `purpose`. The constructor refuses any other.

    Args:
        path: The directory that the user named.
        purpose: What the directory is for, such as the command's name.
        inputs: Paths that the command reads, none of which may lie in the directory.
        is_recognised: The caller has identified the directory as xaimed's. If it has no inventory, as in a run of
            format 1, a file there that has the name of an output counts as that output.
    """

    def __init__(self, path: str | os.PathLike, purpose: str, inputs: Inputs = (), is_recognised: bool = False) -> None:
        self.path, self.purpose, self.is_recognised = resolve_output_path(path), purpose, is_recognised
        self._inventory_path = self.path / INVENTORY_NAME
        check_inputs_outside(self.path, inputs)
        self._read_inventory()
        existing_parent = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not (existing_parent.is_dir() and os.access(existing_parent, os.W_OK | os.X_OK)):
            raise InputError(f"Cannot write {self.path}: {existing_parent} is not a writable directory.")

    @contextmanager
    def lock(self) -> Iterator["OutputDirectory"]:
        """Create the directory and yield it, locked against other writers. A killed process releases its lock."""
        with ExitStack() as stack:
            with _report_unwritable(self.path):
                stack.enter_context(_create_directory(self.path))
                stack.enter_context(_acquire_lock(self.path / LOCK_NAME, self.path))
                files.remove_temporary_directories(self.path)
            yield self

    def record_purpose(self) -> None:
        """Mark a new directory as xaimed's, before work that writes to it in several steps."""
        if self._read_inventory() == {}:
            self._write_inventory({})

    @contextmanager
    def replace_files(self, patterns: Sequence[str] = ("*",), obsolete_pattern: str = "") -> Iterator[Path]:
        """Replace outputs together when the block succeeds. The caller holds the lock.

        Args:
            patterns: The earlier outputs whose relative paths match are removed, even if nothing replaces them.
            obsolete_pattern: The outputs to remove where there is no inventory.

        Yields:
            The staging directory to write to.
        """
        inventory = self._read_inventory()
        old_names = {name for name in inventory or () if any(fnmatch.fnmatch(name, glob) for glob in patterns)}
        for name in sorted(old_names):
            check_replaceable(self.path / name, (inventory or {})[name])
        with files.create_temporary_directory(self.path, self.path) as temporary_directory:
            (staging_directory := temporary_directory / "new").mkdir()
            yield staging_directory
            new_files = _compute_digests(staging_directory, staging_directory.rglob("*"))
            if inventory is None:
                obsolete_paths = list(self.path.glob(obsolete_pattern)) if obsolete_pattern else []
                inventory = _compute_digests(self.path, [*obsolete_paths, *(self.path / name for name in new_files)])
                old_names = set(inventory)
            self._move_files(temporary_directory, inventory, old_names, new_files)

    def _move_files(self, temporary_directory: Path, inventory: Inventory, old_names: set[str], new: Inventory) -> None:
        """Move all old outputs away before any new one is moved in, so that a killed process leaves no mixture."""
        for name in (names := sorted(old_names | new.keys())):
            check_replaceable(self.path / name, inventory.get(name, []))
        old_paths = {name: self.path / name for name in names if (self.path / name).exists()}
        for name in old_paths.keys() & new.keys():
            shutil.copymode(old_paths[name], temporary_directory / "new" / name)
        moves = [(path, temporary_directory / "old" / name) for name, path in old_paths.items()]
        moves += [(temporary_directory / "new" / name, self.path / name) for name in new]

        self._write_inventory(inventory | {name: inventory.get(name, []) + new[name] for name in new})
        with ExitStack() as rollback:
            for source, destination in moves:
                destination.parent.mkdir(parents=True, exist_ok=True)
                source.replace(destination)
                rollback.callback(destination.replace, source)
            rollback.pop_all()
        self._write_inventory({name: inventory[name] for name in inventory.keys() - old_names} | new)

    def _read_inventory(self) -> Inventory | None:
        """Return the inventory, or None for a recognised directory that has no inventory."""
        if self._inventory_path.is_file():
            with files.report_damaged_file(self._inventory_path):
                inventory = files.read_json(self._inventory_path)
                purpose, digests = inventory["purpose"], inventory["files"]
            if purpose != self.purpose:
                raise InputError(f"{self.path} holds the output of `xaimed {purpose}`. Choose another --out.")
            # An inventory that came with a copied run must not reach outside it.
            names = [name for name in digests if resolve_output_path(self.path / name).is_relative_to(self.path)]
            return {name: digests[name] for name in names}
        if self.is_recognised:
            return None
        if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
            hint = "Choose a new or an empty directory for --out."
            raise InputError(f"{self.path} exists and was not created by `xaimed {self.purpose}`. {hint}")
        return {}

    def _write_inventory(self, digests: Inventory) -> None:
        files.write_json({"purpose": self.purpose, "files": dict(sorted(digests.items()))}, self._inventory_path)


def _compute_digests(directory: Path, paths: Iterable[Path]) -> Inventory:
    file_paths = filter(Path.is_file, paths)
    return {path.relative_to(directory).as_posix(): [files.compute_file_digest(path)] for path in file_paths}


def _acquire_lock(lock_path: Path, output_path: Path) -> AbstractContextManager:
    try:
        return FileLock(lock_path, blocking=False).acquire()
    except Timeout:
        raise InputError(f"Another process is writing {output_path}. Wait for it, or choose another --out.") from None


@contextmanager
def _create_directory(path: Path) -> Iterator[None]:
    """Create `path` with its parents. If the block fails, remove those that are new and still unused."""
    new_directories = [directory for directory in (path, *path.parents) if not directory.exists()]
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if new_directories and os.listdir(path) == [LOCK_NAME]:  # noqa: PTH208
                with FileLock(path / LOCK_NAME, blocking=False):
                    (path / LOCK_NAME).unlink()
            for directory in new_directories:
                directory.rmdir()
        raise


@contextmanager
def _report_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another --out.") from None
