"""The structure of an example call: its arrays, and the source text that passes them back.

Arrays are found inside containers, JAX pytrees, torch modules and a Keras layer that is called.
Every other value is a constant.
"""

import dataclasses
import inspect
import keyword
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cumulant.reference.core.formats import FORMATS, FloatFormat

_ARRAY_TYPES: dict[str, Callable[[Any], Any]] = {
    "torch": lambda torch: torch.Tensor,
    "jax": lambda jax: jax.Array,
    "tensorflow": lambda tf: (tf.Tensor, tf.Variable),
    "mxnet": lambda mx: mx.nd.NDArray,
    "numpy": lambda np: (np.ndarray, np.generic),
}
# The generated source defines or calls these. No array is given a name with a leading underscore.
_RESERVED_NAMES = re.compile(
    r"torch|jax|jnp|np|tf|mx|copy|dataclasses|base64|zlib|subject|f|d\d|seeds\d|result|variables"
    r"|total|tape|pullback|accumulator|dual|inf|actual|sum|zip|list|type|abs|float"
    r"|id|map|getattr"
)


@dataclass(frozen=True)
class ArrayArgument:
    """One array of an example call."""

    name: str  # an identifier
    group: str  # the name of the top-level argument that contains it
    dtype: str
    is_parameter: bool = False  # whether it belongs to the callable instead of its arguments
    requires_grad: bool = False
    is_fixed: bool = False  # whether it must keep the example's values

    @property
    def float_format(self) -> FloatFormat | None:
        """The format of a floating-point array, and otherwise None."""
        return FORMATS.get(self.dtype)


@dataclass
class CallSignature:
    """The arrays and constants of an example call, which `add_call` and `add_value` collect."""

    arguments: list[ArrayArgument] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)  # the user's, in the order of `arguments`
    constants: dict[str, Any] = field(default_factory=dict)  # those that have no literal

    @property
    def names(self) -> list[str]:
        """The identifiers of the arrays."""
        return [argument.name for argument in self.arguments]

    def add_call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[str]:
        """Add `args` and `kwargs` of `function`, and return the expression of each argument."""
        names = _get_positional_names(function, len(args))
        texts = [self.add_value(value, name) for name, value in zip(names, args, strict=True)]
        for key, value in kwargs.items():
            text = self.add_value(value, key)
            is_name = key.isidentifier() and not keyword.iskeyword(key)
            texts.append(f"{key}={text}" if is_name else f"**{{{key!r}: {text}}}")
        return texts

    def add_value(self, value: Any, name: str) -> str:
        """Add the arrays in the argument `value`, and return an expression that rebuilds it."""

        def add_array(array: Any, path: str, is_buffer: bool) -> str:
            return self._add_array(array, path or name, name, is_fixed=is_buffer)

        return self._generate_expression(value, name, add_array)

    def add_subject(self, function: Callable[..., Any]) -> str:
        """Add the parameters of `function`, and return an expression for the callable."""

        def add_array(array: Any, path: str, is_buffer: bool) -> str:
            return self._add_array(array, path, "parameters", is_parameter=True, is_fixed=is_buffer)

        return self._generate_expression(function, "", add_array, "subject")

    def bind_parameters(self, function: Callable[..., Any], read: Callable[[Any], Any]) -> str:
        """Return an expression for `function` that takes the subject's parameters as its own.

        Two parameters match by identity, or by name and value, which `read` converts to NumPy. A
        parameter of the subject that `function` does not share becomes fixed.
        """
        shared = set()

        def find_array(array: Any, path: str, is_buffer: bool) -> str:
            for argument, known in zip(self.arguments, self.arrays, strict=True):
                is_namesake = argument.is_parameter and argument.name == _to_identifier(path)
                if known is array or (is_namesake and np.array_equal(read(known), read(array))):
                    shared.add(argument.name)
                    return argument.name
            return self._add_constant(array, path)

        expression = self._generate_expression(function, "", find_array, "subject")
        self.arguments = [
            replace(argument, is_fixed=True)
            if argument.is_parameter and argument.name not in shared
            else argument
            for argument in self.arguments
        ]
        return expression

    def _generate_expression(
        self, value: Any, path: str, add_array: Callable[[Any, str, bool], str], alias: str = ""
    ) -> str:
        """Return source text for `value`. `alias` is a variable that already holds it."""
        if find_array_framework(value):
            return add_array(value, path, False)
        if value is None or type(value) in (bool, int, str) or _is_finite_float(value):
            return repr(value)
        if alias and _is_keras_layer(value):
            groups = [
                ", ".join(add_array(x.value, x.path, not x.trainable) for x in variables)
                for variables in (value.trainable_variables, value.non_trainable_variables)
            ]
            state = f"[{groups[0]}], [{groups[1]}]"
            return f"(lambda *_a, **_k: subject.stateless_call({state}, *_a, **_k)[0])"
        is_builtin = type(value) in (tuple, list) or _is_plain_dict(value)
        if not is_builtin and not any(find_arrays(value)):
            return alias or self._add_constant(value, path)
        if (module := _get_torch_module(value)) is not None:
            buffers = dict(module.named_buffers())
            texts = {
                key: add_array(array, f"{path}_{key}", key in buffers)
                for key, array in (dict(module.named_parameters()) | buffers).items()
            }
            return _generate_module_copy(alias or self._add_constant(value, path), value, texts)

        children = get_children(value)
        keys = [key for key, _, _ in children]
        items = [
            self._generate_expression(child, f"{path}_{key}", add_array)
            for key, _, child in children
        ]
        sequence = ", ".join(items)
        mapping = "{" + ", ".join(f"{k!r}: {x}" for k, x in zip(keys, items, strict=True)) + "}"
        if is_builtin:
            literals: dict[type, str] = {
                tuple: f"({sequence},)" if items else "()",
                list: f"[{sequence}]",
            }
            return literals.get(type(value), mapping)
        template = alias or self._add_constant(value, path)
        if _is_jax_pytree(value):
            return f"jax.tree_util.tree_structure({template}).unflatten([{sequence}])"
        if dataclasses.is_dataclass(value):
            return f"dataclasses.replace({template}, **{mapping})"
        if isinstance(value, Mapping):
            return f"type({template})({mapping})"
        return f"type({template})({sequence if hasattr(value, '_fields') else f'[{sequence}]'})"

    def _add_array(self, array: Any, path: str, group: str, **flags: bool) -> str:
        for argument, known in zip(self.arguments, self.arrays, strict=True):
            if known is array:  # a shared weight stays shared
                return argument.name
        requires_grad = bool(getattr(array, "requires_grad", False))
        name, dtype = self._create_name(path), get_dtype_name(array)
        self.arguments.append(
            ArrayArgument(name, group, dtype, requires_grad=requires_grad, **flags)
        )
        self.arrays.append(array)
        return name

    def _add_constant(self, value: Any, path: str) -> str:
        self.constants[name := self._create_name(path)] = value
        return name

    def _create_name(self, path: str) -> str:
        name = _to_identifier(path)
        while name in self.constants or name in self.names:
            name += "_"
        return name


def find_array_framework(value: Any) -> str | None:
    """Return the framework of the numeric array `value`, or None for any other value."""
    for framework, get_types in _ARRAY_TYPES.items():
        if (module := sys.modules.get(framework)) and isinstance(value, get_types(module)):
            is_numeric = re.fullmatch(
                r"bool|u?int\d+|b?float\d.*|complex\d+", get_dtype_name(value)
            )
            return framework if is_numeric else None
    return None


def get_dtype_name(array: Any) -> str:
    """Return the name of the dtype of `array`, without a framework's prefix."""
    dtype = array.dtype
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    return name.removeprefix("torch.")


def find_arrays(value: Any, template: str = "{}") -> Iterator[tuple[str, Any]]:
    """Yield each array in `value`, after a template of the expression that accesses it."""
    if find_array_framework(value):
        yield template, value
    elif (module := _get_torch_module(value)) is not None:
        yield from ((template, array) for array in (*module.parameters(), *module.buffers()))
    else:
        for _, accessor, child in get_children(value):
            yield from find_arrays(child, accessor.replace("{}", template, 1))


def get_children(value: Any) -> list[tuple[Any, str, Any]]:
    """Return the key, the accessor template and the value of each item of a container."""
    if type(value) not in (tuple, list, dict) and _is_jax_pytree(value):
        tree_util = sys.modules["jax"].tree_util
        return [
            (tree_util.keystr(path), f"jax.tree_util.tree_leaves({{}})[{index}]", leaf)
            for index, (path, leaf) in enumerate(tree_util.tree_leaves_with_path(value))
        ]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [item.name for item in dataclasses.fields(value) if item.init]
        return [(name, f"{{}}.{name}", getattr(value, name)) for name in names]
    if isinstance(value, Mapping):
        return [(key, f"{{}}[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple | list):
        keys = getattr(value, "_fields", range(len(value)))
        return [(key, f"{{}}[{index}]", value[index]) for index, key in enumerate(keys)]
    return []


def get_autograd_function(function: Callable[..., Any]) -> Any:
    """Return the subclass of `torch.autograd.Function` whose `apply` is `function`, or None."""
    torch, owner = sys.modules.get("torch"), getattr(function, "__self__", None)
    is_custom = torch and isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return owner if is_custom else None


def _is_jax_pytree(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(jax and not jax.tree_util.all_leaves([value]))


def _is_plain_dict(value: Any) -> bool:
    return type(value) is dict and all(type(key) in (str, int) for key in value)


def _is_finite_float(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)


def _get_torch_module(value: Any) -> Any:
    """Return the torch module that `value` is, or is a method of, or None."""
    torch, owner = sys.modules.get("torch"), value.__self__ if inspect.ismethod(value) else value
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def _is_keras_layer(value: Any) -> bool:
    """Return whether `value` is a Keras 3 layer with weights. On torch it counts as a module."""
    keras = sys.modules.get("keras")
    is_layer = isinstance(value, getattr(keras, "Layer", ())) and _get_torch_module(value) is None
    return is_layer and value.built and bool(value.weights)


def _generate_module_copy(name: str, value: Any, tensors: Mapping[str, str]) -> str:
    """Return source text for the module or method `value`, called `name`, with other `tensors`."""
    if name == "subject" and not inspect.ismethod(value):
        state = ", ".join(f"{key!r}: {text}" for key, text in tensors.items())
        return f"(lambda *_a, **_k: torch.func.functional_call(subject, {{{state}}}, _a, _k))"
    owner = f"{name}.__self__" if inspect.ismethod(value) else name
    buffers = dict(_get_torch_module(value).named_buffers())
    memo = ", ".join(
        f"id({owner}.get_{'buffer' if key in buffers else 'parameter'}({key!r})): {text}"
        for key, text in tensors.items()
    )
    return f"copy.deepcopy({name}, {{{memo}}})"


def _to_identifier(path: str) -> str:
    name = re.sub(r"[\W_]+", "_", path, flags=re.ASCII).strip("_")
    name = name if name.isidentifier() else f"arg_{name}"
    return f"{name}_" if keyword.iskeyword(name) or _RESERVED_NAMES.fullmatch(name) else name


def _get_positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """Return the names of the first `count` parameters of `function`, or `arg0` and so on."""
    target: Any = function
    if _get_torch_module(function) is function or _is_keras_layer(function):
        target = target.call if _is_keras_layer(function) else target.forward
    elif custom_function := get_autograd_function(function):
        target = custom_function.forward
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):  # a built-in function
        parameters = []
    names = [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    names = names[1:] if names[:1] == ["ctx"] and target is not function else names
    return [*names, *(f"arg{index}" for index in range(len(names), count))][:count]
