"""The call that is timed: a subject's value, its value and gradient, or a Hessian-vector product.

Unlike a measurement of accuracy, it differentiates in all the arguments at once, keeps no graph
that it does not need, and waits for its result.
"""

import functools
from collections.abc import Sequence
from typing import Any

from cumulant.harness.codegen.program import Case, format_function, substitute_placeholders

# The body of vjp(f, xs, seed, is_nested), which returns f(*xs) and its gradients.
_VJP_TRANSFORM = "out, pullback = {}.vjp(f, *xs)\nreturn out, *pullback(seed)"
_VJP_BODIES = {
    "jax": _VJP_TRANSFORM.format("jax"),
    "torch compiled": _VJP_TRANSFORM.format("torch.func"),
    "torch": """out = f(*[x.requires_grad_() for x in xs])
return out, *torch.autograd.grad(out, xs, seed, create_graph=is_nested, materialize_grads=True)""",
    "tensorflow": """with tf.GradientTape() as tape:
    tape.watch(xs)
    out = f(*xs)
gradients = tape.gradient(out, xs, seed, unconnected_gradients="zero")
return out, *map(tf.convert_to_tensor, gradients)""",
    "mxnet": """for x in xs:
    if x.grad is None:
        x.attach_grad()
with mx.autograd.record():
    out = f(*xs)
    return out, *mx.autograd.grad(out, list(xs), seed, create_graph=is_nested)""",
}
_SYNCHRONIZATIONS = {
    "jax": "jax.block_until_ready(results)",
    "mxnet": "mx.nd.waitall()",
    "torch cuda": "torch.cuda.synchronize()",
    "tensorflow cuda": "tf.test.experimental.sync_devices()",
}
_TASKS = (
    "return (f(*xs),)",
    "return vjp(f, xs, seed, False)",
    "return vjp(lambda *xs: vjp(f, xs, seed, True)[1], xs, direction, False)[1:]",
)


def create_timed_call(
    case: Case, order: int, inputs: Sequence[Any], length: int = 1
) -> functools.partial[Sequence[Any]]:
    """Return the call of `case` to time at `order`, for vectors of `length` entries.

    `inputs` are the arguments, then the seed, then a direction in the first variable.
    """
    backend, arguments = case.backend, case.subject.operation.arguments
    names = ", ".join(argument.name for argument in arguments)
    variables = ", ".join(argument.name for argument in arguments if argument.differentiable)
    *lines, result = substitute_placeholders(case.subject, -1, length).split("; ")
    imports = [line for line in lines if line.startswith(("from ", "import "))]
    body = [*(line for line in lines if line not in imports), f"return {result}"]
    vjp = _VJP_BODIES.get(f"{backend.name} {case.mode.compiler}") or _VJP_BODIES.get(
        backend.name, "pass"
    )
    synchronize = _SYNCHRONIZATIONS.get(
        f"{backend.name} {backend.device}"
    ) or _SYNCHRONIZATIONS.get(backend.name, "")
    task = f"f = lambda {variables}: subject_call({names})\nxs = ({variables},)\n{_TASKS[order]}"
    source = [
        backend.companions.get(case.subject.companion or "", ""),
        *imports,
        format_function("subject_call", [names], "\n".join(body)),
        format_function("vjp", ["f", "xs", "seed", "is_nested"], vjp),
        backend.generate_decorator(case.mode) if case.mode.compiler else "",
        format_function("task", [names, "seed", "direction"], task),
        format_function(
            "call", ["*inputs"], f"results = task(*inputs)\n{synchronize}\nreturn results"
        ),
    ]
    namespace: dict[str, Any] = backend.namespace | {"subject": case.subject.function}
    exec("\n".join(source), namespace)
    return functools.partial(namespace["call"], *inputs)
