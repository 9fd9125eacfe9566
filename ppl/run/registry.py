"""Plugins: the two hooks, and the samplers and steps that they register."""

import difflib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import pluggy

from ppl.dsl import Model
from ppl.errors import ModelError
from ppl.target import Pass

OWN_PACKAGE = "pluggable-ppl"
NEEDS = {"gradient", "continuous", "natural", "centring", "auxiliary", "jumps", "stages"}

hookspec = pluggy.HookspecMarker("ppl")
hookimpl = pluggy.HookimplMarker("ppl")

type Setting[T] = T | Callable[[Model, Mapping[str, Any]], T]


class Hooks:
    """What a plugin may implement, marked with `@ppl.hookimpl`."""

    @hookspec
    def register_samplers(self, register: Callable[..., None]) -> None:
        """Call `register(name, function, tune=1000, needs=(), passes=None)` for each sampler."""

    @hookspec
    def register_steps(self, register: Callable[..., None]) -> None:
        """Call `register(name, function)` for each Gibbs step."""


@dataclass(frozen=True)
class Entry:
    """A registered sampler or step. Each setting may be a function of (model, options)."""

    name: str
    function: Callable[..., Any]
    package: str
    tune: Setting[int] = 1000
    needs: Setting[Collection[str]] = ()
    passes: Setting[Sequence[Pass] | None] = None

    @property
    def options(self) -> dict[str, Any]:
        """Each option with its default."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}

    @property
    def markov(self) -> bool:
        """Whether it runs a chain, rather than returning independent draws."""
        return any(map(inspect.isgeneratorfunction, (self.function, type(self.function).__call__)))

    def needs_for(self, model: Model, options: Mapping[str, Any]) -> set[str]:
        """The registered needs, and those that the function carries, as ppl.as_sampler's does."""
        needs = self.needs(model, options) if callable(self.needs) else self.needs
        both = (needs, getattr(self.function, "needs", ()))
        return {need for group in both for need in ([group] if isinstance(group, str) else group)}

    def passes_for(self, model: Model, options: Mapping[str, Any]) -> Sequence[Pass] | None:
        """The rewrites that make its target, if it does not leave them to its needs."""
        return self.passes(model, options) if callable(self.passes) else self.passes

    def require_options(self, options: Mapping[str, Any]) -> None:
        try:
            inspect.signature(self.function).bind(None, **options)
        except TypeError as error:
            raise ModelError(
                f"Sampler {self} {error}. Its options: {', '.join(self.options) or 'none'}. "
                "ppl.sample itself takes seed=, draws=, tune=, chains= and more: see its help."
            ) from None

    def __str__(self) -> str:
        return f"{self.name!r} (from {self.package})"


class Listing(dict[str, Entry]):
    """Entries by name. It prints as a table."""

    def __repr__(self) -> str:
        rows = []
        for entry in self.values():
            options = ", ".join(f"{key}={value!r}" for key, value in entry.options.items())
            rows.append(f"{entry.name:12} {entry.package:16} {options}".rstrip())
        return "\n".join(rows + [f"not loaded: {failure}" for failure in registry().failures])


class Registry:
    def __init__(self) -> None:
        self.entries = {"sampler": Listing(), "step": Listing()}
        self.failures: list[str] = []
        self.installed: set[str] = set()

    def load_installed(self) -> None:
        """Ours go first, so that no installed plugin can take a built-in name."""
        points = metadata.entry_points(group="ppl")
        found = [(point.dist.name if point.dist else "", point) for point in points]
        for package, point in sorted(found, key=lambda row: (row[0] != OWN_PACKAGE, row[0])):
            try:
                self.add(point.load(), package)
                self.installed.add(package)
            except Exception as error:
                self.failures.append(
                    f"plugin {point.name!r} from {package}: {type(error).__name__}: {error}"
                )
                warnings.warn(f"Could not load {self.failures[-1]}", RuntimeWarning, stacklevel=5)

    def add(self, plugin: Any, package: str) -> None:
        """Register all that a plugin offers, or, on any error, none of it."""
        new = {"sampler": Listing(), "step": Listing()}

        def register(kind: str, name: str, function: Callable[..., Any], **settings: Any) -> None:
            entry = Entry(name, function, package, **settings)
            old = new[kind].get(name) or self.entries[kind].get(name)
            if old and old.function is function:
                return
            # Running a notebook's cell again replaces what it registered before.
            again = old and old.package == package and package not in self.installed
            if name == "auto" or (old and not (again and _same_name(old.function, function))):
                raise ModelError(
                    f"The {kind} {entry} has the same name as {old or 'the default'}. Rename it."
                )
            new[kind][name] = entry

        manager = pluggy.PluginManager("ppl")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise ModelError(
                f"{package} has no register_samplers or register_steps marked @ppl.hookimpl."
            )
        manager.hook.register_samplers(register=functools.partial(register, "sampler"))
        manager.hook.register_steps(register=functools.partial(register, "step"))
        for kind, entries in new.items():
            self.entries[kind].update(entries)

    def find(self, kind: str, wanted: str | Callable[..., Any] | Entry) -> Entry:
        entries = self.entries[kind]
        if isinstance(wanted, Entry):
            return wanted
        if callable(wanted):
            registered = (entry for entry in entries.values() if entry.function is wanted)
            name = getattr(wanted, "__name__", type(wanted).__name__)
            return next(registered, None) or Entry(name, wanted, getattr(wanted, "__module__", ""))
        if wanted not in entries:
            matches = difflib.get_close_matches(str(wanted), entries, 1)
            close = f" Did you mean {matches[0]!r}?" if matches else ""
            failures = "".join(f" Not loaded: {failure}." for failure in self.failures)
            raise ModelError(
                f"No {kind} is named {wanted!r}.{close} Installed: {', '.join(entries)}.{failures}"
            )
        return entries[wanted]


def _same_name(a: Any, b: Any) -> bool:
    return getattr(a, "__qualname__", None) == getattr(b, "__qualname__", None)


_lock = threading.RLock()
_current: list[Registry] = []


def registry() -> Registry:
    with _lock:
        if not _current:
            _current.append(Registry())
            try:
                _current[0].load_installed()
            except BaseException:  # after Ctrl-C, the next call must load the rest
                _current.clear()
                raise
        return _current[0]


def use(plugin: Any) -> None:
    """Register a plugin without installing it: a module, an object, or one hook function."""
    package = getattr(plugin, "__name__", None) if inspect.ismodule(plugin) else plugin.__module__
    if inspect.isfunction(plugin):
        plugin = type(plugin.__name__, (), {plugin.__name__: staticmethod(plugin)})
    with _lock:
        registry().add(plugin() if inspect.isclass(plugin) else plugin, str(package))


def samplers() -> Listing:
    """The available samplers by name, each with its `package` and `options`."""
    return Listing(registry().entries["sampler"])


def steps() -> Listing:
    """The available Gibbs steps by name."""
    return Listing(registry().entries["step"])
