"""Options as the command line and Python spell them, turned into settings."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from common.errors import InputError, summarise_error
from common.io.memory import store_table
from common.io.storage import expand_paths

Merge = dict[str, list[str]] | str | Iterable[str] | None


def parse_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in `options`. Named ones override `set`, which overrides the `config` file. None is unset."""
    values = {name: value for name, value in options.items() if value is not None}
    file_values = _read_config(Path(values.pop("config")).expanduser()) if "config" in values else {}
    if not isinstance(pairs := values.pop("set", {}), dict):
        pairs = dict(_parse_pair(text, "--set KEY=VALUE") for text in _convert_to_list(pairs))
    return _normalise_options(file_values) | _normalise_options(pairs) | _normalise_options(values)


def list_inputs(data: Any, options: dict[str, Any]) -> list[Any]:
    """Return the paths that a command reads: its `data`, and the files that its `options` name."""
    return [*expand_paths(data), options.get("config"), parse_settings(options).get("labels")]


def parse_merges(merge: Merge) -> dict[str, list[str]]:
    """Return each new class with the classes that it joins, from `merge`: {"New": ["A", "B"]}, "New=A,B" or a list."""
    pairs = (
        merge.items()
        if isinstance(merge, dict)
        else [_parse_pair(text, "--merge NEW=A,B") for text in _convert_to_list(merge)]
    )
    merged: dict[str, list[str]] = {}
    for new_name, names in pairs:
        merged.setdefault(new_name, []).extend(map(str.strip, names.split(",") if isinstance(names, str) else names))
    return merged


def _normalise_options(options: dict[str, Any]) -> dict[str, Any]:
    settings = {name.replace("-", "_"): _convert_paths(value) for name, value in options.items()}
    if "merge" in settings:
        settings["merge"] = parse_merges(settings["merge"])
    if "study" in settings:
        settings["studies"] = ",".join(_convert_to_list(settings.pop("study")))
    return settings


def _convert_paths(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return store_table(value)
    if isinstance(value, list | tuple):
        return [_convert_paths(part) for part in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _convert_to_list(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _parse_pair(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise InputError(f"Cannot read {text!r}. Write it as {form}.")
    return name.strip(), value.strip()


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the settings in {path} ({summarise_error(error)}). Pass a TOML file in UTF-8."
        ) from None
