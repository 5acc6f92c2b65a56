from types import SimpleNamespace

import numba
from numba.core import codegen
from numba.core.compiler import DefaultPassBuilder, Flags

from streamboost.kernels import compiler, jit


def test_numba_still_has_all_that_the_compiler_overrides_or_leaves_out():
    for library in (compiler.KernelLibrary, compiler.HelperLibrary):
        assert {name for name in vars(library) if "__" not in name} <= set(dir(codegen.JITCodeLibrary))
    pipeline = DefaultPassBuilder.define_nopython_pipeline(SimpleNamespace(func_ir=None, flags=Flags()))
    assert {each.__name__ for each, _ in pipeline.passes} > compiler.IDLE_PASSES
    assert compiler.Flags(flags := Flags()).values() == flags.values()


def test_a_helper_is_compiled_once_and_inlined_and_a_hot_loop_is_called():
    doubled, tripled = jit.helper(lambda x: 2 * x), jit.hot_loop(lambda x: 3 * x)
    kernel = numba.njit(lambda x: doubled(1) + doubled(2) + doubled(x) + tripled(x), **compiler.FLAGS)
    assert kernel(10) == 56 and len(doubled.signatures) == 1
    code = kernel.inspect_llvm(kernel.signatures[0])
    called = [each.overloads[each.signatures[0]].fndesc.mangled_name for each in (doubled, tripled)]
    assert [name in code for name in called] == [False, True]
