"""Explainable ensembles for medical images, scored on patients that they have not seen.

Research software, not a medical device.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

for _name in ("common", "alz_xai", "gi_xai", "data_manifests"):
    _origin = getattr(importlib.util.find_spec(_name), "origin", None)
    if _origin and Path(_origin).resolve().parent != Path(__file__).resolve().parents[1] / _name:
        raise ImportError(f"{_origin} hides xaimed's own package {_name!r}. Rename it, or work in another directory.")

from common import __version__  # noqa: E402
from common.errors import InputError  # noqa: E402

if TYPE_CHECKING:
    from common.components import register_component
    from common.data.domain import Domain, register_domain
    from common.data.frames import read_image
    from common.paper import Paper
    from xaimed.data import audit, download, manifest
    from xaimed.explaining import explain
    from xaimed.runs import compare, evaluate, load_run
    from xaimed.training import demo, reproduce, train

__all__ = [
    "Domain",
    "InputError",
    "Paper",
    "__version__",
    "audit",
    "compare",
    "demo",
    "download",
    "evaluate",
    "explain",
    "load_run",
    "manifest",
    "read_image",
    "register_component",
    "register_domain",
    "reproduce",
    "train",
]

# Each name is imported on first use: TensorFlow alone takes seconds, and most commands never need it.
_NAMES_BY_MODULE = {
    "common.components": ["register_component"],
    "common.data.domain": ["Domain", "register_domain"],
    "common.data.frames": ["read_image"],
    "common.paper": ["Paper"],
    "xaimed.data": ["audit", "download", "manifest"],
    "xaimed.explaining": ["explain"],
    "xaimed.runs": ["compare", "evaluate", "load_run"],
    "xaimed.training": ["demo", "reproduce", "train"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'xaimed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
