"""Inspecting data before training on it, and downloading it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from common.config import Config, validate_settings
from common.data.dataset import Dataset, read_dataset
from common.errors import create_unknown_name_error
from common.outputs import check_inputs_outside, resolve_output_path, write_output_directory
from xaimed.options import list_inputs, parse_settings
from xaimed.papers import PAPERS, resolve_paper

if TYPE_CHECKING:
    from common.leakage.audit import Audit
    from common.runs.run import Data


def manifest(data: "Data", **options: Any) -> pd.DataFrame:
    """List what training would read.

    Args:
        data: Paths of directories, archives, images or manifests, or a manifest as a DataFrame.
        **options: `labels`, `merge`, `domain` and the other settings for reading.

    Returns:
        A row for each image, with its label and subject.

    Example:
        >>> sorted(set(manifest("xaimed-demo/phantoms/manifest.csv").label))
        ['atrophy', 'healthy', 'lesion']
    """
    return _read_data(data, options).build_manifest()


def audit(data: "Data", out: str | Path | None = None, **options: Any) -> "Audit":
    """Find copies and slices of one person, and how much of the data's own split they leak.

    Args:
        data: As for `manifest`.
        out: A directory for the audit's page and tables; by default nothing is written.
        **options: As for `manifest`, and `show_ids`.

    Returns:
        The findings.

    Example:
        >>> audit("xaimed-demo/phantoms/manifest.csv").leaks
        False
    """
    from common.leakage.audit import audit_dataset
    from common.report.audit_page import write_audit

    config = validate_settings(Config, parse_settings(options))
    if out is None:
        return audit_dataset(_read_data(data, options))
    with write_output_directory(out, "audit", list_inputs(data, options)) as staging_directory:
        dataset = _read_data(data, options)
        check_inputs_outside(resolve_output_path(out), dataset.sources)
        result = audit_dataset(dataset)
        write_audit(result, staging_directory, config.show_ids)
    return result


def download(name: str, out: str | Path | None = None, **options: Any) -> Path:
    """Download an open data set, or a paper's pretrained weights for `weights=` on a machine with no network.

    Args:
        name: A paper, or a data set such as "kvasir-v2".
        out: The output directory; by default the current one for data, and weights/ for weights.
        **options: The settings that decide a paper's backbones: `recipe`, `members` and `study`.

    Returns:
        The directory that holds the download.

    Example:
        >>> download("ceoe-net", "weights")  # doctest: +SKIP
    """
    if name not in PAPERS:
        from common.data.catalog import DATA_SETS
        from common.data.download import download_data_set

        if name not in DATA_SETS:
            raise create_unknown_name_error("data set or paper", name, [*DATA_SETS, *PAPERS])
        return download_data_set(name, Path(out or "."))
    from common.models.weights import save_weights

    directory = resolve_output_path(out or "weights")
    paper = resolve_paper(name, parse_settings(options), {"recipe": "fast"})
    backbones = [branch.backbone for member in paper.build_members() for branch in member.branches]
    for backbone in dict.fromkeys(backbones + paper.list_study_backbones()):
        save_weights(backbone, directory)
    return directory


def _read_data(data: "Data", options: dict[str, Any]) -> Dataset:
    return read_dataset(data, validate_settings(Config, parse_settings(options)).read_options, labelled=False)
