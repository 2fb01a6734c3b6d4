"""Declare, verify, replace and put back parts of Galaxy and TPV. This module imports neither."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial, wraps
from importlib.metadata import version
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from tpv_oom.plugin.handler.site import Site

_Target = TypeVar("_Target")
_Method = TypeVar("_Method", bound=Callable[..., object])
_OLDEST_TPV = (3, 3)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Part:
    owner: str
    """A class, as `module:Class`, or a module."""
    name: str
    parameters: str | None = None
    """A function's first parameters, apart from `self`. Any further ones must be optional. None for an attribute."""
    uses: str = ""
    """Names that the function's code must use."""
    while_observing: bool = False
    """For a part that we replace: whether we do so under `observe_only` too."""

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def incompatibility(self) -> str | None:
        """Return how the installed code differs from this declaration, if it does."""
        try:
            owner = resolve_name(self.owner)
            if self.parameters is None and _is_set_by_a_method(owner, self.name):
                return None
            found = getattr(owner, self.name)
        except (ImportError, AttributeError):
            return f"{self} is missing"
        if self.parameters is None:
            return None
        if not callable(found):
            return f"{self} is no longer a function"
        expected, actual = self.parameters.replace(",", " ").split(), _named_parameters(found)
        names = [each.name for each in actual]
        if names[: len(expected)] != expected or any(each.default is each.empty for each in actual[len(expected) :]):
            return f"{self} takes ({', '.join(names)}), not ({self.parameters})"
        unused = [name for name in self.uses.split() if name not in inspect.unwrap(found).__code__.co_names]
        return f"{self} no longer uses {', '.join(unused)}" if unused else None


@dataclass(frozen=True)
class Call:
    """A call of a replaced method. Calling it runs Galaxy's own, with every argument that is not changed by name."""

    original: Callable[..., Any]
    names: list[str]
    args: tuple[object, ...]
    options: dict[str, Any]

    def __call__(self, **changes: object) -> Any:
        first = [changes.pop(name, value) for name, value in zip(self.names, self.args, strict=False)]
        return self.original(*first, *self.args[len(first) :], **{**self.options, **changes})


def replaces(name: str = "", *, uses: str = "", while_observing: bool = False) -> Callable[[_Method], _Method]:
    """Mark a method of a `Patches` class as the replacement of Galaxy's method of that name, or of `name`.

    It is given a `Call`, and then those of Galaxy's first parameters that it names.
    """

    def mark(method: _Method) -> _Method:
        vars(method)["patch"] = (name or method.__name__, ", ".join(parameters_of(method)[1:]), uses, while_observing)
        return method

    return mark


@dataclass(eq=False)
class Patches(Generic[_Target]):
    """All that we change in one of Galaxy's objects. A subclass overrides a patch, so no method is patched twice."""

    OWNER: ClassVar[str]
    RELIES_ON: ClassVar[Sequence[Part]] = ()
    """The other private parts that this class uses."""
    site: Site
    target: _Target

    @classmethod
    def patches(cls) -> dict[str, Part]:
        """Return the part that each marked method replaces, by the method's name."""
        marked = inspect.getmembers(cls, lambda each: hasattr(each, "patch"))
        return {name: Part(cls.OWNER, *method.patch) for name, method in marked}

    @classmethod
    def parts(cls) -> list[Part]:
        return [*cls.patches().values(), *(each for kind in cls.__mro__ for each in vars(kind).get("RELIES_ON", ()))]

    def apply(self, undo: ExitStack) -> None:
        for name, patch in self.patches().items():
            if patch.while_observing or not self.site.settings.observe_only:
                replace(self.target, patch.name, self._in_place_of(patch, getattr(self, name)), undo)

    def is_ours(self, call: Call) -> bool:
        """Tell whether a call goes to the replacement. Any other goes straight to Galaxy."""
        return True

    def _in_place_of(self, patch: Part, method: Callable[..., object]) -> Callable[..., object]:
        original, names = getattr(self.target, patch.name), parameters_of(method)[1:]

        @wraps(original)
        def replacement(*args: object, **options: object) -> object:
            call = Call(original, names, args, options)
            if not self.is_ours(call):
                return call()
            named = {name: value for name, value in options.items() if name in names}
            return method(call, *args[: len(names)], **named)

        return replacement


def replace(owner: object, name: str, value: object, undo: ExitStack) -> None:
    own = vars(owner).copy()
    setattr(owner, name, value)
    undo.callback(partial(setattr, owner, name, own[name]) if name in own else partial(delattr, owner, name))


def parameters_of(function: Callable[..., object]) -> list[str]:
    return [each.name for each in _named_parameters(function)]


def why_not_imported(error: ImportError) -> str:
    """Return what an admin is told of a part of Galaxy or TPV that we could not import."""
    with suppress(ImportError, ValueError):
        installed = version("total-perspective-vortex")
        if tuple(map(int, installed.split(".")[:2])) < _OLDEST_TPV:
            return f"it needs TPV 3.3 or later, and {installed} is installed"
    return str(error)


RUNNERS_START = Part("galaxy.jobs.handler:DefaultJobDispatcher", "start", "")


def before_runners_start(action: Callable[[], None]) -> None:
    """Call `action` once all runners exist and before any of them can report a failure, wherever ours is listed."""
    if RUNNERS_START.incompatibility():
        return
    dispatcher, undo = resolve_name(RUNNERS_START.owner), ExitStack()
    start = dispatcher.start

    def act_and_start(*args: object, **options: object) -> None:
        undo.close()
        action()
        start(*args, **options)

    if start.__name__ != act_and_start.__name__:  # Of two entries for our runner, the first counts.
        replace(dispatcher, "start", act_and_start, undo)


def _named_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [each for each in parameters if each.name != "self" and each.kind not in _VARIADIC]


def _is_set_by_a_method(owner: object, name: str) -> bool:
    members = (each for kind in getattr(owner, "__mro__", ()) for each in vars(kind).items())
    return any("init" in key and inspect.isfunction(each) and name in each.__code__.co_names for key, each in members)
