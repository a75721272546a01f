"""The interface through which knowledge of an organ or a data set reaches `common`, and the registry of domains."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partialmethod
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from common.code_digest import compute_code_digest
from common.data.tables import Table
from common.errors import InputError
from common.io.options import ReadOptions

if TYPE_CHECKING:
    from common.io.volumes import Volume

ENTRY_POINT_GROUP = "xaimed.domains"
DomainClass = TypeVar("DomainClass", bound=type["Domain"])


class Domain:
    """What is specific to one kind of image. This class is the `generic` domain, whose hooks recognise nothing.

    A subclass sets `name` and overrides what it needs. `extract_slices` and `studies` apply only if the domain is
    selected. The other hooks of every registered domain always apply, those of the selected domain first.

    Example:
        >>> import xaimed
        >>> class Skin(xaimed.Domain):
        ...     name = "skin"
        ...     wrapper_directories = ("dermoscopy",)
        >>> Skin().parse_path("/data/dermoscopy/1.png")
        {}
    """

    name = "generic"
    wrapper_directories: Sequence[str] = ()
    """Regular expressions for the names of directories that are not classes. Case is ignored."""
    column_names: Mapping[str, Sequence[str]] = {}
    """Role -> further names of its column, in lower case and without punctuation. See `tables.COLUMN_NAMES`."""
    studies: Mapping[str, Callable[[Any], Any]] = {}
    """Study name -> a function from the experiment to a report section."""
    is_fallback = False
    """Slice volumes when no domain is selected. Subclasses do not inherit this."""

    def parse_path(self, path: str) -> dict[str, str]:
        """Return the `subject`, `visit`, `date` (YYYY-MM-DD), `site` and `image_id` that `path` holds, if any.

        `path` is an absolute path, a directory name or a table's subject id.
        """
        return {}

    def translate_table(self, table: Table) -> Table | None:
        """Return the label table `table` with its codes replaced by class names, or None if it is not recognised."""
        return None

    def find_exclusion_reason(self, path: str, description: str) -> str | None:
        """Return why the scan at `path`, with the series and directory names in `description`, is not a sample."""
        return None

    def rank_volume(self, description: str) -> tuple:
        """Return a sort key for a volume's `description`. Of the volumes of one visit, the lowest is used."""
        return ()

    def get_axis_codes(self, path: str) -> str | None:
        """Return the axis directions, such as "RAS", of the Analyze file at `path`, or None for the default."""
        return None

    def extract_slices(self, volume: "Volume", options: ReadOptions) -> Iterator[np.ndarray]:
        """Yield the uint8 slices of `volume` that `options` specifies, evenly spaced through the field of view."""
        from common.io import volumes

        return volumes.extract_slices(volume, options)

    def find_overlay(self, image: np.ndarray) -> np.ndarray | None:
        """Return a mask of what a device drew on the uint8 RGB `image`, or None. It is not counted as anatomy."""
        return None


class DomainChain:
    """All registered domains as one. It has the hooks of `Domain`, and consults `domains` in order.

    The name and the studies are those of the first domain. Only `slicer` slices volumes.
    """

    def __init__(self, domains: Sequence[Domain], slicer: Domain) -> None:
        self._domains, self._slicer, self.extract_slices = domains, slicer, slicer.extract_slices
        self.name, self.studies = domains[0].name, domains[0].studies
        self.wrapper_directories = [pattern for domain in domains for pattern in domain.wrapper_directories]
        self.column_names = {
            role: [name for domain in domains for name in domain.column_names.get(role, ())]
            for domain in domains
            for role in domain.column_names
        }

    def parse_path(self, path: str) -> dict[str, str]:
        """Return the fields that the domains find in `path`."""
        return {key: value for domain in self._domains[::-1] for key, value in domain.parse_path(path).items()}

    def rank_volume(self, description: str) -> tuple:
        """Return each domain's sort key for `description`."""
        return tuple(domain.rank_volume(description) for domain in self._domains)

    def _get_first_result(self, hook_name: str, *arguments: Any) -> Any:
        results = (getattr(domain, hook_name)(*arguments) for domain in self._domains)
        return next((result for result in results if result is not None), None)

    translate_table = partialmethod(_get_first_result, "translate_table")
    find_exclusion_reason = partialmethod(_get_first_result, "find_exclusion_reason")
    get_axis_codes = partialmethod(_get_first_result, "get_axis_codes")
    find_overlay = partialmethod(_get_first_result, "find_overlay")

    @cached_property
    def slicing_digest(self) -> str:
        """A digest of the code that orients and slices volumes, for the key of cached pixels."""
        orienting = [domain for domain in self._domains if type(domain).get_axis_codes is not Domain.get_axis_codes]
        classes = [type(domain) for domain in (self._slicer, *orienting)]
        # A class covers a domain that is defined in a script, and a module one from an installed package.
        modules = [cls.__module__ for cls in classes if getattr(sys.modules.get(cls.__module__), "__spec__", None)]
        return compute_code_digest(*classes, *modules)


def register_domain(domain_class: DomainClass) -> DomainClass:
    """Register a domain for this process, in place of any of the same name. Usable as a decorator.

    A package registers a domain through the entry point group `xaimed.domains` instead.

    Args:
        domain_class: A subclass of `Domain` that sets `name`.

    Returns:
        `domain_class`.

    Raises:
        InputError: If `domain_class` is not such a class.

    Example:
        >>> import xaimed
        >>> @xaimed.register_domain
        ... class Retina(xaimed.Domain):
        ...     name = "retina"
        ...     column_names = {"label": ["drgrade"]}
    """
    if not (isinstance(domain_class, type) and issubclass(domain_class, Domain) and "name" in vars(domain_class)):
        raise InputError(f"domain_class must be a subclass of xaimed.Domain that sets `name`; got {domain_class!r}.")
    _load_domains()[domain_class.name] = domain_class()
    return domain_class


def get_domain(name: str | None) -> DomainChain:
    """Combine the registered domains.

    Args:
        name: The selected domain. None selects `generic`, but leaves slicing to the fallback domain.

    Returns:
        A domain that consults the selected domain first, and has its name and studies.

    Raises:
        InputError: If `name` is not registered.
    """
    domains = _load_domains()
    if name and name not in domains:
        valid_names = ", ".join(sorted(domains))
        raise InputError(f"Unknown domain {name!r}; expected one of {valid_names}. xaimed.register_domain adds one.")
    selected = domains[name or Domain.name]
    fallbacks = (domain for domain in domains.values() if not name and vars(type(domain)).get("is_fallback"))
    others = [domain for domain in domains.values() if domain is not selected]
    return DomainChain([selected, *others], slicer=next(fallbacks, selected))


@cache
def _load_domains() -> dict[str, Domain]:
    """Return the registry. Without the entry points, subject ids would be lost and splits would leak silently."""
    if not (entries := sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)):
        raise InputError(f"The entry point group {ENTRY_POINT_GROUP!r} is empty. Install xaimed again with pip.")
    return {Domain.name: Domain()} | {entry.name: entry.load()() for entry in entries}
