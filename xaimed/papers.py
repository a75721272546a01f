"""The registry of papers: xaimed's own, and those of other packages' `xaimed.papers` entry points."""

import pkgutil
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from common.errors import InputError, create_unknown_name_error

if TYPE_CHECKING:
    from common.paper import Paper

_BUILT_IN_PAPERS = {
    "adni-ensemble": "alz_xai.adni_ensemble.paper:AdniEnsemble",
    "ceoe-net": "alz_xai.ceoe_net.paper:CeoeNet",
    "gi-hybrid": "gi_xai.hybrid.paper:GiHybrid",
}
# Name -> import path. An installed package cannot replace a built-in paper.
PAPERS = {entry.name: entry.value for entry in entry_points(group="xaimed.papers")} | _BUILT_IN_PAPERS


def resolve_paper(paper: "str | type[Paper] | Paper", values: dict[str, Any], defaults: dict[str, Any]) -> "Paper":
    """Return `paper`, a name, a class or an instance, with the user's `values` and the command's `defaults`."""
    from common.paper import Paper

    if isinstance(paper, str):
        if paper not in PAPERS:
            raise create_unknown_name_error("paper", paper, PAPERS)
        return resolve_paper(pkgutil.resolve_name(PAPERS[paper]), values, defaults)
    if isinstance(paper, Paper):
        default_config = paper.model_validate({}).config.model_dump()
        config = {name: value for name, value in paper.config.model_dump().items() if value != default_config[name]}
        return paper.resolve_settings(config | paper.model_dump(exclude_unset=True) | values, defaults)
    if not (isinstance(paper, type) and issubclass(paper, Paper)):
        raise InputError(f"paper must be one of {', '.join(PAPERS)}, or a subclass of xaimed.Paper; got {paper!r}.")
    if paper.__abstractmethods__:
        raise InputError(f"{paper.__name__} must define {' and '.join(sorted(paper.__abstractmethods__))}.")
    return paper.resolve_settings(values, defaults)
