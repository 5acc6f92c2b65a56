"""Numba's compiler, without the work that it would do again or never use.

Numba optimises each function three times and makes machine code of it, and so does every caller that inlines it.
Here only whole kernels are optimised, once. A hook that a later numba no longer calls costs time, and nothing else.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, types

IDLE_PASSES = {"InlineClosureLikes", "NopythonRewrites"}  # kernels have no closures and no array expressions


class KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module include these."""

    def _optimize_final_module(self) -> None:
        """Numba's earlier round of passes serves reference counting, of which there is none."""
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class HelperLibrary(KernelLibrary):
    """It holds only code for kernels to inline, so nothing has an address."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and not function.attributes:  # a `hot_loop`
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class Flags(compiler.Flags):
    """Typing any operator hashes and compares the flags, many times over."""

    __slots__ = ()

    def values(self) -> dict[str, object]:
        return DEFAULT_FLAGS | self._values


DEFAULT_FLAGS: dict[str, object] = compiler.Flags().values()


class Compiler(compiler.Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags = Flags(self.state.flags)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].__name__ not in IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        kind = HelperLibrary if self.state.flags.no_cpython_wrapper else KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


# Without numba's runtime there is no reference counting, which speeds up both calls and compilation.
FLAGS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Compiler}
HELPER_FLAGS = {**FLAGS, "no_cpython_wrapper": True, "forceinline": True}


def helper(function: Callable[..., Any], **flags: bool) -> Callable[..., Any]:
    """A function that only kernels call. It is compiled once for all constant arguments, which inlining then folds."""
    dispatcher: Any = numba.njit(function, **HELPER_FLAGS | flags)  # type: ignore[call-overload]
    if find := getattr(dispatcher, "get_call_template", None):  # unless NUMBA_DISABLE_JIT is set
        dispatcher.get_call_template = lambda given, named: find(tuple(map(types.unliteral, given)), named)
    return dispatcher


def hot_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is called, since within a large kernel its loop would be short of registers."""
    return helper(function, forceinline=False)
