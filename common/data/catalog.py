"""The data sets that data_manifests/ describes."""

import re
import tomllib
from dataclasses import dataclass, field, replace
from importlib import resources

import pandas as pd


@dataclass(frozen=True)
class CatalogEntry:
    """Where to get a data set, its terms, and how to cite it."""

    title: str
    homepage: str
    terms: str
    citation: str
    acknowledgement: str
    classes: list[str]
    pattern: str
    """A regular expression that matches the paths of this data set's images."""
    counts: dict[str, int] = field(default_factory=dict)
    access: str = ""
    """How to apply, where there is no open `url`."""
    url: str = ""
    size: int | None = None
    sha256: str = ""
    releases: list[dict[str, str]] = field(default_factory=list)
    """The name, citation and pattern of each release that has its own paper. `title` ends with their names."""


DATA_SETS = {
    file.name.removesuffix(".toml"): CatalogEntry(**tomllib.loads(file.read_text(encoding="utf-8")))
    for file in sorted(resources.files("data_manifests").iterdir(), key=lambda file: file.name)
    if file.name.endswith(".toml")
}


def recognise_data_set(rows: pd.DataFrame) -> CatalogEntry | None:
    """Return the entry that a majority of `rows` match, or None. It cites only the releases that they match."""
    names = (rows["path"] + " " + rows["subject"]).tolist()

    def count_matches(pattern: str) -> int:
        return sum(map(bool, map(re.compile(pattern, re.IGNORECASE).search, names)))

    best_entry = max(DATA_SETS.values(), key=lambda entry: count_matches(entry.pattern))
    if count_matches(best_entry.pattern) <= len(names) / 2:
        return None
    if releases := [release for release in best_entry.releases if count_matches(release["pattern"])]:
        title = f"{best_entry.title.rpartition(' (')[0]} ({' and '.join(release['name'] for release in releases)})"
        return replace(best_entry, title=title, citation="; ".join(release["citation"] for release in releases))
    return best_entry
