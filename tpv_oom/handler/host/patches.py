"""How a part of Galaxy or TPV is declared, verified, replaced and put back. It imports neither."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, update_wrapper
from importlib.metadata import version
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from tpv_oom.handler.site import Site

_Owner = TypeVar("_Owner")
_OLDEST_TPV = (3, 3)


class Mode(Enum):
    ALWAYS = auto()
    OBSERVING = auto()
    RETRYING = auto()


@dataclass(frozen=True)
class Part:
    owner: str
    """A class, as `module:Class`, or a module."""
    name: str
    parameters: str | None = None
    """A function's parameters, apart from `self`. None for an attribute."""
    uses: str = ""
    """Names that the function's code must use."""

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def misfit(self) -> str | None:
        """Return how the installed code differs from this declaration, if it does."""
        try:
            owner = resolve_name(self.owner)
            if self.parameters is None and _is_set_by_init(owner, self.name):
                return None
            found = getattr(owner, self.name)
        except (ImportError, AttributeError):
            return f"{self} is missing"
        if self.parameters is None:
            return None
        if not callable(found):
            return f"{self} is no longer a function"
        if (parameters := parameters_of(found)) != self.parameters:
            return f"{self} takes ({parameters}), not ({self.parameters})"
        unused = [name for name in self.uses.split() if name not in inspect.unwrap(found).__code__.co_names]
        return f"{self} no longer uses {', '.join(unused)}" if unused else None


@dataclass(frozen=True)
class Hook(Generic[_Owner]):
    """What a replacement is given before Galaxy's own arguments."""

    site: Site
    owner: _Owner
    original: Any


@dataclass(frozen=True)
class Patch:
    part: Part
    replacement: Callable[..., object]
    """Called with a `Hook`: in place of a function, or once for an attribute's new value."""
    mode: Mode = Mode.ALWAYS

    def owners_among(self, objects: Iterable[object]) -> list[object]:
        """Return the objects to patch. They are told by name, so that no runner's module is imported for this."""
        return [each for each in objects if self.part.owner in _names_of(each)]

    def apply(self, site: Site, owner: object, undo: ExitStack) -> None:
        hook = Hook(site, owner, getattr(owner, self.part.name))
        if self.part.parameters is None:
            replace(owner, self.part.name, self.replacement(hook), undo)
        else:
            replace(owner, self.part.name, update_wrapper(partial(self.replacement, hook), hook.original), undo)


def replace(owner: object, name: str, value: object, undo: ExitStack) -> None:
    own = vars(owner).copy()
    setattr(owner, name, value)
    undo.callback(partial(setattr, owner, name, own[name]) if name in own else partial(delattr, owner, name))


def parameters_of(function: Callable[..., object]) -> str:
    return ", ".join(name for name in inspect.signature(function).parameters if name != "self")


def release_of(distribution: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version(distribution).split(".")[:2])


def why_not_imported(error: ImportError) -> str:
    """Return what an admin is told of a part of Galaxy or TPV that we could not import."""
    with suppress(ImportError, ValueError):
        if release_of("total-perspective-vortex") < _OLDEST_TPV:
            return f"it needs TPV 3.3 or later, and {version('total-perspective-vortex')} is installed"
    return str(error)


RUNNERS_START = Part("galaxy.jobs.handler:DefaultJobDispatcher", "start", "")


def before_runners_start(action: Callable[[], None]) -> None:
    """Call `action` once all runners exist and before any of them can report a failure, wherever ours is listed."""
    if RUNNERS_START.misfit():
        return
    dispatcher, undo = resolve_name(RUNNERS_START.owner), ExitStack()
    start = dispatcher.start

    def act_and_start(self: object) -> None:
        undo.close()
        action()
        start(self)

    if start.__name__ != act_and_start.__name__:  # Of two entries for our runner, the first counts.
        replace(dispatcher, "start", act_and_start, undo)


def _is_set_by_init(owner: object, name: str) -> bool:
    inits = (vars(kind).get("__init__") for kind in getattr(owner, "__mro__", ()))
    return any(name in init.__code__.co_names for init in inits if inspect.isfunction(init))


def _names_of(target: object) -> list[str]:
    if inspect.ismodule(target):
        return [target.__name__]
    return [f"{kind.__module__}:{kind.__name__}" for kind in type(target).__mro__]
