"""The one place where kernels get their decorator, their cache and their way in from Python."""

import contextlib
import functools
import gc
import hashlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba import _dispatcher
from numba.core import caching, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload_method
from numba.misc.appdirs import AppDirs

from streamboost.errors import StreamBoostError
from streamboost.kernels.compiler import FLAGS, HELPER_FLAGS, helper, hot_loop

__all__ = ["expose", "helper", "hot_loop", "kernel"]

log = logging.getLogger("streamboost")

CHECKING = bool(os.environ.get("STREAMBOOST_CHECK_KERNELS"))  # the tests set it


def fingerprint(package: Path) -> str:
    """Numba checks only the file that defines a kernel, so an edit to a callee would go unnoticed."""
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {numba.core.config.BOUNDSCHECK}".encode())  # type: ignore[attr-defined]
    for path in sorted([*package.glob("kernels/**/*.py"), *package.glob("losses/**/*.py")]):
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


class CheckedFiles(caching.IndexDataCacheFile):
    """Each file starts with a checksum, since damaged machine code would crash the process or give wrong answers."""

    def read(self, path: str) -> Any:
        with contextlib.suppress(Exception):  # whatever is wrong with it, compiling mends
            data = Path(path).read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return pickle.loads(data[32:])
        return None

    def write(self, path: str, contents: object) -> None:
        data = self._dump(contents)
        with self._open_for_write(path) as file:
            file.write(hashlib.sha256(data).digest() + data)

    def load(self, key: object) -> Any:
        """The code carries its key, because two processes that compile at once may choose one name for their files."""
        name = self.read_index().get(key)
        stored = self.read(self._data_path(name)) if name else None
        return stored[1] if isinstance(stored, tuple) and stored[0] == key else None

    def save(self, key: object, data: object) -> None:
        index = self.read_index()
        self.write(self._data_path(index.setdefault(key, self._data_name(len(index) + 1))), (key, data))
        self.write(self._index_path, index)

    def read_index(self) -> dict[object, str]:
        return index if isinstance(index := self.read(self._index_path), dict) else {}


class Cache(caching.FunctionCache):
    _impl_class = CacheFiles

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = CheckedFiles(self._cache_path, self._impl.filename_base, FINGERPRINT)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:  # such as a full disk
            announce_compilation(False)


before_fork: list[Callable[[], None]] = []  # these may wait for a thread that needs the compiler


def hold_compiler() -> None:
    """A fork waits for any compilation to end, or the child would inherit locks that no thread will ever release."""
    for wait in before_fork:
        wait()
    global_compiler_lock.acquire()
    ffi.lib._lock.__enter__()


def release_compiler() -> None:
    ffi.lib._lock.__exit__()
    global_compiler_lock.release()


if sys.platform != "win32":
    os.register_at_fork(before=hold_compiler, after_in_parent=release_compiler, after_in_child=release_compiler)


@functools.cache
def announce_compilation(cached: bool) -> None:
    opening = "Compiling the learner for this machine. This takes up to a minute"
    if cached:
        log.info("%s, and the result is cached.", opening)
    else:
        log.warning("%s on every run, until NUMBA_CACHE_DIR names a folder that can be written.", opening)


def is_flat(kind: Any) -> bool:
    """Whether every array in it is writable and C-ordered, as `simd.load` and `simd.store` take them to be."""
    if isinstance(kind, types.UniTuple | types.Tuple | types.NamedTuple | types.NamedUniTuple):
        return all(map(is_flat, kind.types))
    return not isinstance(kind, types.Array) or (kind.layout == "C" and kind.mutable)


def checked(name: str, code: Callable[..., Any], signature: tuple[types.Type, ...]) -> Callable[..., Any]:
    """Refuse arguments that `code` would misread. Numba's fingerprint of their types is quick, and so comes first."""
    passed: set[bytes] = set()

    def call(*arguments: Any) -> Any:
        if (summary := _dispatcher.compute_fingerprint(arguments)) not in passed:
            for expected, given in zip(signature, map(numba.typeof, arguments), strict=True):
                if given != expected or not is_flat(given):
                    raise TypeError(f"{name} takes writable C-ordered arrays as in {expected}, not {given}")
            passed.add(summary)
        return code(*arguments)

    return call


class Kernel:
    """A compiled function that Python calls.

    Numba's dispatcher spends microseconds on working out the types of nested arrays. Here the classes of the
    arguments pick the machine code, so every caller must pass writable C-ordered arrays of the one expected dtype.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.dispatcher: Any = None
        self.entries: dict[tuple[type, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: object) -> Any:
        return (self.entries.get(tuple(map(type, arguments))) or self.compiled_for(arguments))(*arguments)

    def compiled_for(self, arguments: tuple[object, ...], *inner: type) -> Callable[..., Any]:
        """The machine code, for a caller to keep. `inner` are classes within the arguments that pick it too."""
        if (classes := (*map(type, arguments), *inner)) not in self.entries:
            if numba.core.config.DISABLE_JIT:  # type: ignore[attr-defined]
                raise StreamBoostError("unset NUMBA_DISABLE_JIT: the learner's vector code exists only when compiled")
            with global_compiler_lock:
                self.dispatcher = self.dispatcher or self.make_dispatcher()
                code = self.dispatcher.compile(signature := tuple(map(numba.typeof, arguments)))
            self.entries[classes] = checked(self.function.__name__, code, signature) if CHECKING else code
        return self.entries[classes]

    def make_dispatcher(self) -> Any:
        dispatcher: Any = numba.njit(self.function, nogil=True, **FLAGS)  # type: ignore[call-overload]
        compile_afresh = dispatcher._compiler.compile

        def announce_and_compile(*signature: Any) -> Any:
            announce_compilation(isinstance(dispatcher._cache, Cache))
            with contextlib.ExitStack() as afterwards:
                if gc.isenabled():  # it would walk the compiler's many live objects again and again
                    afterwards.callback(gc.enable)
                    gc.disable()
                return compile_afresh(*signature)

        dispatcher._compiler.compile = announce_and_compile
        with contextlib.suppress(RuntimeError):  # the folder cannot be written
            dispatcher._cache = Cache(self.function)
        return dispatcher


def expose(model: Callable[..., object]) -> None:
    """Let kernels call a method with the name and parameters of `model`, on any named tuple that has one."""

    def find(self: Any, *arguments: types.Type) -> Any:
        return getattr(self.instance_class, model.__name__, None)

    find.__signature__ = inspect.signature(model)  # type: ignore[attr-defined]
    settings: dict[str, Any] = {"strict": False, "jit_options": HELPER_FLAGS}
    overload_method(types.BaseNamedTuple, model.__name__, **settings)(find)


kernel = Kernel
