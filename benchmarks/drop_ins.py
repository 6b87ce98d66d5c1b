"""The time of each drop-in, value and gradient, divided by that of the library's function.

The contenders run in turn, in one process on one thread, and a ratio is the median over rounds.
For torch, the ratio of peak memory is reported too. NAMES selects drop-ins; `class_indices` is
cross_entropy with class indices. The exit status is 1 if a target is missed.
"""

import functools
import importlib
import importlib.util
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click
import numpy as np

Task = Callable[[], Any]

# Each row has the drop-in's call, then the function that it replaces in torch and in TensorFlow.
# Where a library has none, that is the usual formula. x and x2 are variables, and so are
# a = |x|, a2 = |x2| and n = -|x|. y contains labels of 0 or 1, p probabilities, k class indices.
ELEMENTWISE = {
    "softplus": ("softplus(x)", "F.softplus(x)", "tf.math.softplus(x)"),
    "log_sigmoid": ("log_sigmoid(x)", "F.logsigmoid(x)", "tf.math.log_sigmoid(x)"),
    "sigmoid": ("sigmoid(x)", "torch.sigmoid(x)", "tf.math.sigmoid(x)"),
    "log1mexp": (
        "log1mexp(n)",
        "torch.where(n > -0.693, (-n.expm1()).log(), (-n.exp()).log1p())",
        "tf.where(n > -0.693, tf.math.log(-tf.math.expm1(n)), tf.math.log1p(-tf.exp(n)))",
    ),
    "logaddexp": (
        "logaddexp(x, x2)",
        "torch.logaddexp(x, x2)",
        "tf.experimental.numpy.logaddexp(x, x2)",
    ),
    "ndtr": ("ndtr(x)", "torch.special.ndtr(x)", "tf.math.erfc(x * -0.7071) / 2"),
    "log_ndtr": (
        "log_ndtr(x)",
        "torch.special.log_ndtr(x.float()).to(x.dtype)",
        "tf.math.log(tf.math.erfc(x * -0.7071) / 2)",
    ),
    "log_beta": (
        "log_beta(a, a2)",
        "a.lgamma() + a2.lgamma() - (a + a2).lgamma()",
        "lbeta(tf.stack([a, a2], -1))",
    ),
    "bce_with_logits": (
        "bce_with_logits(x, y)",
        "F.binary_cross_entropy_with_logits(x, y, reduction='none')",
        "tf.nn.sigmoid_cross_entropy_with_logits(y, x)",
    ),
    "probit_nll": (
        "probit_nll(x, y)",
        "-torch.special.log_ndtr((2 * y - 1) * x.float()).to(x.dtype)",
        "-tf.math.log(tf.math.erfc((2 * y - 1) * x * -0.7071) / 2)",
    ),
}
CALLS = ELEMENTWISE | {
    "logsumexp": ("logsumexp(x)", "x.logsumexp(-1)", "tf.reduce_logsumexp(x, -1)"),
    "softmax": ("softmax(x)", "x.softmax(-1)", "tf.nn.softmax(x)"),
    "log_softmax": ("log_softmax(x)", "x.log_softmax(-1)", "tf.nn.log_softmax(x)"),
    "log_multibeta": ("log_multibeta(a)", "a.lgamma().sum(-1) - a.sum(-1).lgamma()", "lbeta(a)"),
    "cross_entropy": (
        "cross_entropy(x, p)",
        "F.cross_entropy(x, p, reduction='none')",
        "tf.nn.softmax_cross_entropy_with_logits(p, x)",
    ),
    "class_indices": (
        "cross_entropy(x, k)",
        "F.cross_entropy(x, k, reduction='none')",
        "tf.nn.sparse_softmax_cross_entropy_with_logits(k, x)",
    ),
    "categorical_entropy": (
        "categorical_entropy(x)",
        "Categorical(logits=x).entropy()",
        "-tf.reduce_sum(tf.nn.softmax(x) * tf.nn.log_softmax(x), -1)",
    ),
    "categorical_kl": (
        "categorical_kl(x, x2)",
        "torch.distributions.kl_divergence(Categorical(logits=x), Categorical(logits=x2))",
        "tf.reduce_sum(tf.nn.softmax(x) * (tf.nn.log_softmax(x) - tf.nn.log_softmax(x2)), -1)",
    ),
}
VARIABLES = ("x", "x2", "a", "a2", "n")


class DropInWorkload(NamedTuple):
    shape: tuple[int, int]
    dtype: str
    device: str


@functools.lru_cache(maxsize=1)
def generate_arrays(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """Return the seeded inputs of `shape`. All rows are equal, which saves time."""
    random = np.random.default_rng(0)
    x, x2 = 2 * random.standard_normal((2, shape[1]), np.float32)
    vectors = {"x": x, "x2": x2, "a": abs(x), "a2": abs(x2), "n": -abs(x), "y": x2 > 0}
    vectors["p"] = np.exp(x2) / np.exp(x2).sum()
    return {name: np.float32(vector) for name, vector in vectors.items()} | {
        "k": random.integers(shape[1], size=shape[0])
    }


def define_function(code: str, namespace: dict[str, Any]) -> tuple[Callable[..., Any], list[str]]:
    """Return `code` as a function of the inputs that it uses, and their names, variables first."""
    used_names = compile(code, "call", "eval").co_names
    names = [name for name in (*VARIABLES, "y", "p", "k") if name in used_names]
    return eval(f"lambda {', '.join(names)}: {code}", namespace), names


def create_torch_task(code: str, workload: DropInWorkload, is_compiled: bool = False) -> Task:
    """Return a function that computes `code` and its gradient in torch."""
    import torch

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    namespace = vars(importlib.import_module("cumulant.stable.torch")) | {
        "F": torch.nn.functional,
        "Categorical": torch.distributions.Categorical,
    }
    if code.startswith("Liger"):
        from liger_kernel.transformers import LigerCrossEntropyLoss

        namespace["Liger"] = LigerCrossEntropyLoss(reduction="mean")
    function, names = define_function(code, namespace)
    if is_compiled:
        function = torch.compile(function, fullgraph=True, dynamic=False)
    inputs = []
    for name in names:
        tensor = torch.tensor(generate_arrays(workload.shape)[name], device=workload.device)
        if name != "k":
            tensor = tensor.to(getattr(torch, workload.dtype)).repeat(workload.shape[0], 1)
        inputs.append(tensor.requires_grad_(name in VARIABLES))
    variables = [x for x in inputs if x.requires_grad]
    seed = torch.ones_like(function(*inputs))

    def run_task() -> None:
        torch.autograd.grad(function(*inputs), variables, seed)
        if workload.device != "cpu":
            torch.cuda.synchronize()

    return run_task


def create_tensorflow_task(code: str, workload: DropInWorkload) -> Task:
    """Return a function that computes `code` and its gradient in one tf.function."""
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    namespace = vars(importlib.import_module("cumulant.stable.tensorflow")) | {
        "lbeta": lambda a: tf.cast(tf.math.lbeta(tf.cast(a, "float32")), a.dtype)
    }
    function, names = define_function(code, namespace)
    arrays, rows = generate_arrays(workload.shape), np.ones((workload.shape[0], 1), np.float32)
    inputs = [
        tf.constant(arrays[name]) if name == "k" else tf.cast(rows * arrays[name], workload.dtype)
        for name in names
    ]

    @tf.function(autograph=False)
    def differentiate(seed: Any, *inputs: Any) -> Any:
        variables = inputs[: len(set(names) & set(VARIABLES))]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            value = function(*inputs)
        return value, tape.gradient(value, variables, seed)

    return functools.partial(differentiate, tf.ones_like(function(*inputs)), *inputs)


def create_jax_task(code: str, workload: DropInWorkload) -> Task:
    """Return a function that computes `code` of x and k, and its gradient, under jax.jit."""
    import jax
    import optax

    namespace = vars(importlib.import_module("cumulant.stable.jax")) | {"optax": optax}
    function = jax.jit(jax.value_and_grad(define_function(f"{code}.mean()", namespace)[0]))
    arrays = generate_arrays(workload.shape)
    x = jax.numpy.tile(arrays["x"], (workload.shape[0], 1)).astype(workload.dtype)
    k = jax.numpy.asarray(arrays["k"])
    return lambda: jax.block_until_ready(function(x, k))


def measure_peak_memory(task: Task, device: str) -> int:
    """Return the most bytes that torch holds during `task`, above those held before it."""
    import torch

    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        task()
        return torch.cuda.max_memory_allocated() - initial_bytes
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        task()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def measure_ratios(tasks: list[Task], round_count: int) -> tuple[float, list[float]]:
    """Return the first task's seconds, and its time divided by that of each other task."""
    rounds = []
    for _ in range(round_count + 1):  # the first round warms up
        durations = []
        for task in tasks:
            start_time = time.perf_counter()
            task()
            durations.append(time.perf_counter() - start_time)
        rounds.append(durations)
    first, *others = np.array(rounds[1:]).T
    return float(np.median(first)), [float(np.median(first / other)) for other in others]


def generate_compiled_contenders(
    framework: str, workload: DropInWorkload
) -> Iterator[tuple[str, Task, float]]:
    """Yield the name, task and target ratio of each contender. The drop-in is the first."""
    if framework == "jax":
        yield "drop-in", create_jax_task("cross_entropy(x, k)", workload), 1
        code = "optax.losses.softmax_cross_entropy_with_integer_labels(x, k)"
        yield "Optax", create_jax_task(code, workload), 1
        return
    yield "drop-in", create_torch_task("cross_entropy(x, k, reduction='mean')", workload, True), 1
    yield "compiled", create_torch_task("F.cross_entropy(x, k)", workload, True), 1
    yield "eager", create_torch_task("F.cross_entropy(x, k)", workload), 1 / 2
    if workload.device != "cpu" and importlib.util.find_spec("liger_kernel"):
        yield "Liger", create_torch_task("Liger(x, k)", workload), 1 / 1.5


def report_ratio(label: str, ratio: float, target: float | None) -> bool:
    """Print `ratio` under `label`, and return whether it meets `target`."""
    is_met = target is None or ratio <= target
    click.echo(f"  {label} {ratio:5.2f}" + ("" if is_met else f" (over {target:.3g})"), nl=False)
    return is_met


def report_compiled(framework: str, workload: DropInWorkload, round_count: int) -> bool:
    """Print the ratios of the compiled cross-entropy, and return whether all meet their targets."""
    names, tasks, targets = zip(*generate_compiled_contenders(framework, workload), strict=True)
    seconds, ratios = measure_ratios(list(tasks), round_count)
    click.echo(f"{seconds * 1e3:8.2f} ms", nl=False)
    return all(list(map(report_ratio, names[1:], ratios, targets[1:])))


def report_drop_in(
    framework: str, name: str, workload: DropInWorkload, round_count: int
) -> tuple[float, bool]:
    """Print the ratios of drop-in `name`. Return that of time, and whether targets are met."""
    is_torch = framework == "torch"
    create_task = create_torch_task if is_torch else create_tensorflow_task
    tasks = [create_task(CALLS[name][index], workload) for index in (0, 1 if is_torch else 2)]
    seconds, (ratio,) = measure_ratios(tasks, round_count)
    click.echo(f"{seconds * 1e3:8.2f} ms", nl=False)
    if not is_torch:
        return ratio, report_ratio("time", ratio, None)
    cpu_targets = (1, 1) if name == "class_indices" else (1.6, None)
    time_target, memory_target = cpu_targets if workload.device == "cpu" else (2, 1.5)
    drop_in_bytes, library_bytes = (measure_peak_memory(task, workload.device) for task in tasks)
    is_met = report_ratio("time", ratio, time_target)
    return ratio, report_ratio("memory", drop_in_bytes / library_bytes, memory_target) and is_met


@click.command(help=__doc__)
@click.argument("framework", type=click.Choice(["torch", "jax", "tensorflow"]))
@click.argument("names", nargs=-1, type=click.Choice(list(CALLS)), metavar="[NAMES]...")
@click.option("--compiled", is_flag=True, help="Time the compiled cross-entropy. Always for JAX.")
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--size", default=256 * 50_257, show_default=True, help="Entries in each array.")
@click.option("--classes", multiple=True, type=int, default=(1000, 32_768, 128_256))
@click.option("--dtype", multiple=True, default=("float32", "bfloat16"))
@click.option("--rounds", default=5, show_default=True)
def main(
    framework: str,
    names: tuple[str, ...],
    compiled: bool,
    device: str,
    size: int,
    classes: tuple[int, ...],
    dtype: tuple[str, ...],
    rounds: int,
) -> None:
    os.environ["KINETO_LOG_LEVEL"] = "6"  # silences torch's profiler
    if device == "cpu":
        os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "NPROC": "1"}
    elif framework != "torch":
        raise click.UsageError("--device cuda is only for torch")
    compiled = compiled or framework == "jax"
    is_met, mean_ratios = [], []
    for name in ["class_indices"] if compiled else names or CALLS:
        ratios = []
        for dtype_name, count in itertools.product(
            dtype, classes[: 1 if name in ELEMENTWISE else None]
        ):
            workload = DropInWorkload((size // count, count), dtype_name, device)
            click.echo(f"{name:20}{dtype_name:9}{size // count:7} × {count:<7}", nl=False)
            if compiled:
                is_met.append(report_compiled(framework, workload, rounds))
            else:
                ratio, meets_targets = report_drop_in(framework, name, workload, rounds)
                ratios.append(ratio)
                is_met.append(meets_targets)
            click.echo()
        mean_ratios += [statistics.geometric_mean(ratios)] if ratios else []
    if mean_ratios:
        target = None if device != "cpu" else 1.1 if framework == "torch" else 1.3
        is_met.append(
            report_ratio("geometric mean", statistics.geometric_mean(mean_ratios), target)
        )
        click.echo()
    sys.exit(not all(is_met))


if __name__ == "__main__":
    main()
