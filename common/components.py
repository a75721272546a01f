"""The registry of layers, preprocessing steps and combiners, which a run refers to by name and version.

A name resolves to what this process has registered, or to an installed package's entry point. It is never imported as
a module path, so a run directory cannot make xaimed execute code.
"""

import functools
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from common.code_digest import PROJECT_PACKAGES
from common.errors import InputError

KERAS_PACKAGE = "xaimed"  # the prefix of a registered layer's name in a .keras file


class Component(NamedTuple):
    """A registered class or function."""

    value: Any
    name: str
    version: int


COMPONENTS: dict[str, Component] = {}


def register_component(component: Any = None, name: str | None = None, version: int = 1) -> Any:
    """Register a Keras layer, a preprocessing step or a combiner, so that a run can store it by name.

    Args:
        component: A class or a function. Omit it to use the other arguments in a decorator.
        name: The name that runs store; by default the component's own. Registering a name again replaces it.
        version: Increase it when a change makes stored runs invalid. Those runs are then refused.

    Returns:
        `component`, unchanged.

    Example:
        >>> @register_component
        ... def invert_image(image):
        ...     return 255 - image
        >>> find_component("invert_image").version
        1
    """
    if component is None:
        return functools.partial(register_component, name=name, version=version)
    name = name or getattr(component, "__name__", "")
    if not (callable(component) and hasattr(component, "__name__") and name.replace("-", "_").isidentifier()):
        raise InputError(f"component must be a class or a named function; got {component!r} with name={name!r}.")
    if (entry_point := _list_entry_points().get(name)) and entry_point.value != _get_import_path(component):
        raise InputError(f"name={name!r} is taken by {entry_point.value}. Pass another name.")
    keras = sys.modules.get("keras")  # a layer cannot exist before Keras is imported
    if keras and isinstance(component, type) and issubclass(component, keras.Layer):
        keras.saving.register_keras_serializable(KERAS_PACKAGE, name)(component)
    COMPONENTS[name] = Component(component, name, version)
    return component


def find_component(name: str, version: int | None = None) -> Component:
    """Return the component called `name`. Raise InputError if there is none, or if its version is not `version`."""
    if name not in COMPONENTS and name in _list_entry_points():
        value = _list_entry_points()[name].load()  # its module may register it, with a version
        if name not in COMPONENTS:
            register_component(value, name)
    keras = sys.modules.get("keras")
    if name not in COMPONENTS and keras and (layer_class := keras.saving.get_registered_object(name)):
        return Component(layer_class, name, 1)
    if name not in COMPONENTS:
        raise InputError(
            f"The component {name!r} is not registered. Define it and pass it to xaimed.register_component first, "
            "or install the package that provides it."
        )
    if version not in (None, COMPONENTS[name].version):
        raise InputError(f"The component {name!r} must have version={version}; got {COMPONENTS[name].version}.")
    return COMPONENTS[name]


def identify_component(value: Any) -> Component:
    """Return the registration of the class or function `value`. Raise InputError if it has none."""
    names = [component.name for component in COMPONENTS.values() if component.value is value]
    names += [name for name, entry in _list_entry_points().items() if entry.value == _get_import_path(value)]
    if (keras := sys.modules.get("keras")) and ">" in (keras_name := keras.saving.get_registered_name(value)):
        names.append(keras_name)
    if not names:
        raise InputError(f"A run cannot store {value.__name__} until it is passed to xaimed.register_component.")
    return find_component(names[0])


def is_built_in(value: Any) -> bool:
    """Return whether the class or function `value` is part of xaimed."""
    return str(value.__module__).partition(".")[0] in PROJECT_PACKAGES


@functools.cache
def _list_entry_points() -> dict[str, EntryPoint]:
    return {entry_point.name: entry_point for entry_point in entry_points(group="xaimed.components")}


def _get_import_path(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"
