"""What a TensorFlow rule may ask about its operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from cumulant.harness.capture.recording import Recording
from cumulant.reference.graph.nodes import Node


@dataclass(frozen=True)
class OperationContext:
    """A `tf.Operation` under conversion. Indexing by name returns one of its attributes."""

    operation: Any
    recording: Recording

    def __getitem__(self, name: str) -> Any:
        return self.operation.get_attr(name)

    def compute_integers(self, node: Node) -> Any:
        """Return the operand `node`, which gives axes or a shape, as Python integers."""
        return self.recording.compute_value(node).astype(int).tolist()


# A rule takes the context and then the operands, and returns a node or a list of them.
Rule: TypeAlias = Callable[..., Any]
