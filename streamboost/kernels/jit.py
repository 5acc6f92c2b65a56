"""The one place where kernels get their decorator, their cache and their way in from Python."""

import contextlib
import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.misc.appdirs import AppDirs

log = logging.getLogger("streamboost")

# Without numba's runtime there is no reference counting, which speeds up both calls and compilation.
FLAGS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
HELPER_FLAGS = {**FLAGS, "no_cpython_wrapper": True, "forceinline": True}


def fingerprint(package: Path) -> str:
    """Numba checks only the file that defines a kernel, so an edit to a callee would go unnoticed."""
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {numba.core.config.BOUNDSCHECK}".encode())  # type: ignore[attr-defined]
    for path in sorted([*package.glob("kernels/*.py"), *package.glob("losses/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


FINGERPRINT = fingerprint(Path(__file__).parent.parent)
CACHE_ROOT = Path(os.environ.get("NUMBA_CACHE_DIR") or AppDirs("streamboost", appauthor=False).user_cache_dir)


class Locator(caching.UserWideCacheLocator):
    def get_cache_path(self) -> str:
        return str(CACHE_ROOT / FINGERPRINT)

    def get_source_stamp(self) -> str:
        return FINGERPRINT


class CacheFiles(caching.CompileResultCacheImpl):
    _locator_classes = [Locator]  # noqa: RUF012


class Cache(caching.FunctionCache):
    _impl_class = CacheFiles


@functools.cache
def announce_compilation(cached: bool) -> None:
    opening = "Compiling the learner for this machine. This takes up to half a minute"
    if cached:
        log.info("%s, and the result is cached.", opening)
    else:
        log.warning("%s on every run, until NUMBA_CACHE_DIR names a folder that can be written.", opening)


class Kernel:
    """A compiled function that Python calls.

    Numba's dispatcher spends microseconds on working out the types of nested arrays. Here the classes of the
    arguments pick the machine code, so every caller must pass writable C-ordered arrays of the one expected dtype.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.entries: dict[tuple[type, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return (self.entries.get(tuple(map(type, arguments))) or self.entry(arguments))(*arguments)

    def entry(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        classes = tuple(map(type, arguments))
        entry = self.entries.get(classes) or self.dispatcher.compile(tuple(map(numba.typeof, arguments)))
        if not numba.core.config.BOUNDSCHECK:  # type: ignore[attr-defined]  # which then checks dtypes too
            self.entries[classes] = entry
        return entry

    @functools.cached_property
    def dispatcher(self) -> Any:
        dispatcher: Any = numba.njit(self.function, nogil=True, **FLAGS)  # type: ignore[call-overload]
        compile_afresh = dispatcher._compiler.compile

        def announce_and_compile(*signature: Any) -> Any:
            announce_compilation(isinstance(dispatcher._cache, Cache))
            return compile_afresh(*signature)

        dispatcher._compiler.compile = announce_and_compile
        with contextlib.suppress(RuntimeError):  # the folder cannot be written
            dispatcher._cache = Cache(self.function)
        return dispatcher


kernel = Kernel
helper: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**HELPER_FLAGS)  # type: ignore[call-overload]
