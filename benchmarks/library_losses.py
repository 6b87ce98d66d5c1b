"""Audits the losses of torch, transformers, Optax and Keras, each at one ordinary example.

Each loss is called with its own signature, in float32, with no options. The exit status is 1 if a
loss cannot be audited, or if a library has a loss that has no example here. A finding does not
change it: docs/library-losses.md lists the real ones.
"""

import re
import sys
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np

from cumulant.harness import audit

ROW_COUNT, CLASS_COUNT = 4, 10
# A loss, its positional arguments and its keyword arguments.
Example = tuple[Callable[..., Any], list[Any], dict[str, Any]]

# Each line names a loss and its arguments, which are keys of `create_arrays`.
TORCH_LOSSES = """
binary_cross_entropy probabilities binary
binary_cross_entropy_with_logits logits binary
cosine_embedding_loss logits other row_signs
cross_entropy logits labels
ctc_loss time_log_probs sequences input_lengths target_lengths
gaussian_nll_loss logits other positive
hinge_embedding_loss positive signs
huber_loss logits other
kl_div log_probs distribution
l1_loss logits other
linear_cross_entropy logits weight labels
margin_ranking_loss logits other signs
mse_loss logits other
multi_margin_loss logits labels
multilabel_margin_loss logits label_lists
multilabel_soft_margin_loss logits binary
nll_loss log_probs labels
poisson_nll_loss logits counts
smooth_l1_loss logits other
soft_margin_loss logits signs
triplet_margin_loss logits other third
triplet_margin_with_distance_loss logits other third
"""
OPTAX_LOSSES = """
binary_dice_loss logits binary
convex_kl_divergence log_probs distribution
cosine_distance logits other
cosine_similarity logits other
ctc_loss batch_logits logit_paddings sequences label_paddings
ctc_loss_with_forward_probs batch_logits logit_paddings sequences label_paddings
dice_loss batch_logits batch_one_hot
generalized_kl_divergence log_probs distribution
hinge_loss logits signs
huber_loss logits other
kl_divergence log_probs distribution
kl_divergence_with_log_targets log_probs other_log_probs
l2_loss logits other
log_cosh logits other
make_fenchel_young_loss logits one_hot
multiclass_generalized_dice_loss batch_logits batch_one_hot
multiclass_hinge_loss logits labels
multiclass_perceptron_loss logits labels
multiclass_sparsemax_loss logits labels
ntxent logits pair_labels
perceptron_loss logits signs
poly_loss_cross_entropy logits one_hot
ranking_softmax_loss logits binary
safe_softmax_cross_entropy logits one_hot
sigmoid_binary_cross_entropy logits binary
sigmoid_focal_loss logits binary
smooth_labels one_hot smoothing
softmax_cross_entropy logits one_hot
softmax_cross_entropy_with_integer_labels logits labels
sparsemax_loss logits binary
squared_error logits other
triplet_margin_loss logits other third
"""
# A loss whose example has `logits` gets from_logits=True.
KERAS_LOSSES = """
BinaryCrossentropy binary probabilities
BinaryCrossentropy binary logits
BinaryFocalCrossentropy binary probabilities
BinaryFocalCrossentropy binary logits
CategoricalCrossentropy one_hot distribution
CategoricalCrossentropy one_hot logits
CategoricalFocalCrossentropy one_hot distribution
CategoricalFocalCrossentropy one_hot logits
SparseCategoricalCrossentropy labels distribution
SparseCategoricalCrossentropy labels logits
SparseCategoricalFocalCrossentropy labels distribution
SparseCategoricalFocalCrossentropy labels logits
CategoricalGeneralizedCrossEntropy labels distribution
KLDivergence distribution other_distribution
Poisson counts positive
CTC sequences batch_logits
"""


def create_arrays(convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the ordinary arguments by name, as the arrays that `convert` makes."""
    generator = np.random.default_rng(0)
    shape = ROW_COUNT, CLASS_COUNT
    logits, other, third = generator.normal(size=(3, *shape))
    batch_logits = generator.normal(size=(2, 5, CLASS_COUNT))
    labels = generator.integers(CLASS_COUNT, size=ROW_COUNT)
    batch_labels = generator.integers(CLASS_COUNT, size=(2, 5))
    binary = generator.integers(2, size=shape).astype(float)

    def normalize(x: Any) -> Any:
        return x - np.log(np.exp(x).sum(-1, keepdims=True))

    arrays = {
        "logits": logits,
        "other": other,
        "third": third,
        "weight": generator.normal(size=(CLASS_COUNT, CLASS_COUNT)) / 3,
        "positive": np.exp(third),
        "counts": generator.poisson(3, size=shape).astype(float),
        "probabilities": 1 / (1 + np.exp(-logits)),
        "log_probs": normalize(logits),
        "other_log_probs": normalize(other),
        "distribution": np.exp(normalize(other)),
        "other_distribution": np.exp(normalize(third)),
        "binary": binary,
        "signs": 2 * binary - 1,
        "row_signs": np.array([1.0, -1, 1, -1]),
        "labels": labels,
        "pair_labels": np.array([0, 0, 1, 1]),
        "label_lists": np.array([[3, 0] + [-1] * (CLASS_COUNT - 2)] * ROW_COUNT),
        "one_hot": np.eye(CLASS_COUNT)[labels],
        "batch_logits": batch_logits,
        "batch_labels": batch_labels,
        "batch_one_hot": np.eye(CLASS_COUNT)[batch_labels],
        "time_log_probs": normalize(batch_logits).swapaxes(0, 1).copy(),
        "sequences": np.array([[1, 4], [2, 2]]),
        "input_lengths": np.array([5, 4]),
        "target_lengths": np.array([2, 2]),
        "logit_paddings": np.array([[0.0] * 5, [0, 0, 0, 0, 1]]),
        "label_paddings": np.zeros((2, 2)),
    }
    converted = {
        name: convert(array.astype(np.float32) if array.dtype == float else array)
        for name, array in arrays.items()
    }
    return converted | {"smoothing": 0.1}


def parse_table(table: str) -> list[tuple[str, list[str]]]:
    """Return the name and the argument names on each line of `table`."""
    return [(name, rest) for name, *rest in map(str.split, table.strip().splitlines())]


def load_torch_examples() -> tuple[dict[str, Example], list[str]]:
    """Return the examples for torch, and the names of all its losses."""
    import torch

    functional, arrays = torch.nn.functional, create_arrays(torch.tensor)
    examples: dict[str, Example] = {
        name: (getattr(functional, name), [arrays[key] for key in keys], {})
        for name, keys in parse_table(TORCH_LOSSES)
    }
    examples["kl_div"][2]["reduction"] = "batchmean"
    pattern = re.compile(r"[a-z]\w*(_loss|entropy|_with_logits)|kl_div")
    return examples, list(filter(pattern.fullmatch, dir(functional)))


def load_transformers_examples() -> tuple[dict[str, Example], list[str]]:
    """Return the example for the causal language model loss of transformers, and its name."""
    import torch
    from transformers.loss.loss_utils import ForCausalLMLoss

    arrays = create_arrays(torch.tensor)
    arguments = [arrays["batch_logits"], arrays["batch_labels"], CLASS_COUNT]
    return {"ForCausalLMLoss": (ForCausalLMLoss, arguments, {})}, ["ForCausalLMLoss"]


def load_optax_examples() -> tuple[dict[str, Example], list[str]]:
    """Return the examples for Optax, and the names of all its losses."""
    import jax
    from optax import losses

    arrays = create_arrays(jax.numpy.asarray)
    functions = vars(losses) | {
        "make_fenchel_young_loss": losses.make_fenchel_young_loss(jax.nn.logsumexp)
    }
    for name in ("ctc_loss", "ctc_loss_with_forward_probs"):
        functions[name] = jax.jit(functions[name])  # Without it, each call compiles a scan.
    examples: dict[str, Example] = {
        name: (functions[name], [arrays[key] for key in keys], {})
        for name, keys in parse_table(OPTAX_LOSSES)
    }
    return examples, [name for name in dir(losses) if not name.startswith("_")]


def load_keras_examples() -> tuple[dict[str, Example], list[str]]:
    """Return the examples for Keras on TensorFlow, and the names of its probabilistic losses."""
    import keras
    import tensorflow as tf

    arrays = create_arrays(tf.constant)
    examples: dict[str, Example] = {}
    for name, keys in parse_table(KERAS_LOSSES):
        options = {"from_logits": True} if "logits" in keys else {}
        label = f"{name}(from_logits=True)" if options else name
        examples[label] = getattr(keras.losses, name)(**options), [arrays[key] for key in keys], {}
    pattern = re.compile(r"[A-Z]\w*[eE]ntropy|KLDivergence|Poisson|CTC")
    return examples, list(filter(pattern.fullmatch, dir(keras.losses)))


LOADERS = {
    "torch": load_torch_examples,
    "transformers": load_transformers_examples,
    "optax": load_optax_examples,
    "keras": load_keras_examples,
}


@click.command(help=__doc__)
@click.argument("libraries", nargs=-1, required=True, type=click.Choice(list(LOADERS)))
@click.option("-k", "pattern", default="", help="Audit only the names that this regex matches.")
def main(libraries: tuple[str, ...], pattern: str) -> None:
    error_count = 0
    for library in libraries:
        examples, names = LOADERS[library]()
        for name in sorted(set(names) - set(examples)):
            click.echo(f"{library} {name}: has no example")
            error_count += 1
        for name in filter(re.compile(pattern).search, examples):
            function, args, kwargs = examples[name]
            start = time.process_time()
            try:
                result = audit(function, args=args, kwargs=kwargs)
            except Exception as error:
                click.echo(f"{library} {name}: cannot run: {type(error).__name__}: {error}")
                error_count += 1
                continue
            outcome = "passes" if result.ok else "FAILS"
            click.echo(f"{library} {name}: {outcome} ({time.process_time() - start:.1f} CPU s)")
            if not result.ok:
                click.echo(f"{result}\n")
    sys.exit(1 if error_count else 0)


if __name__ == "__main__":
    main()
