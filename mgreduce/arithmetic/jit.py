"""Numba as the whole package uses it: no GIL, no fast math, cached on disk."""

import contextlib
import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.imputils import impl_ret_borrowed
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, register_jitable, type_callable

from mgreduce.arithmetic import lanes_jit  # noqa: F401 (it tells Numba of lanes and `fma`)
from mgreduce.arithmetic.compiled import as_input, bit_length, bits_of

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

# They take time even with nothing to do. So compiled code can have no `with`, nested function or
# comprehension, and arithmetic on whole arrays is not fused.
_IDLE_PASSES = {"with_lifting", "inline_closure_likes", "nopython_rewrites"}


class ForgivingCache(FunctionCache):
    """A disk cache that cannot fail a call: what it cannot give is compiled again."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Without a closure's pickle, which differs between processes. The name covers it."""
        return sig, codegen.magic_tuple(), self._py_func.__code__.co_code

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, of which loading needs only this."""
        rtsys.initialize(target_context)
        try:
            found = self._load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # A new index, so that the code can be saved again.
            return None
        # The index is saved first. If the disk then fills, it names an older file, for other types.
        return found if found and found.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # A full disk, or an index that is still damaged.
            super().save_overload(sig, data)


class _Notice(event.Listener):
    """Tells someone at a terminal, once, why a call is slow."""

    is_due = True

    def on_start(self, started: Any) -> None:
        if self.is_due and started.data["dispatcher"] in _dispatchers:
            self.is_due = False
            with contextlib.suppress(AttributeError, OSError, ValueError):  # none, or closed
                if sys.stderr.isatty():
                    print("mgreduce: compiling, once for each kind of call", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


_dispatchers: weakref.WeakSet[Any] = weakref.WeakSet()
notice = _Notice()
event.register("numba:compile", notice)


class _InnerLibrary(JITCodeLibrary):
    """Code that is optimised and made into machine code only as part of its callers.

    Numba would do both at each level of calls, which takes much of the time of compiling.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, Linkage.linkonce_odr),
            (self._final_module, Linkage.available_externally),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage != Linkage.internal:
                    function.linkage = linkage


class _Compiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        """Without the cycle collector, which would walk Numba's growing heap again and again."""
        collects = gc.isenabled()
        try:
            gc.disable()
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _InnerCompiler(_Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _InnerLibrary(state.targetctx.codegen(), "inner")
        state.library.enable_object_caching()
        return super().define_pipelines()


def dispatcher(function: Callable[..., Any]) -> Any:
    compiled: Any = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    _dispatchers.add(compiled)
    with contextlib.suppress(RuntimeError):  # No folder can be written, as in some containers.
        compiled._cache = ForgivingCache(function)
    return compiled


def register(function: Callable[..., Any], options: dict[str, bool]) -> None:
    """Let compiled code call the function."""
    inner = {"no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}
    register_jitable(**_OPTIONS, **inner, **options)(function)


@type_callable(bits_of)
def _type_bits_of(_: Any) -> Any:
    return lambda x: numba.types.Integer.from_bitwidth(x.bitwidth, signed=False)


@lower_builtin(bits_of, numba.types.Float)
def _lower_bits_of(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@type_callable(as_input)
def _type_as_input(_: Any) -> Any:
    return lambda array: array.copy(readonly=True)


@lower_builtin(as_input, numba.types.Array)
def _lower_as_input(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return impl_ret_borrowed(context, builder, signature.return_type, args[0])


@type_callable(bit_length)
def _type_bit_length(_: Any) -> Any:
    return lambda x: numba.int64(numba.int64)


@lower_builtin(bit_length, numba.int64)
def _lower_bit_length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    zeros = builder.ctlz(args[0], context.get_constant(numba.boolean, False))
    return builder.sub(zeros.type(64), zeros)
