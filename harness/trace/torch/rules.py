"""Builds the nodes of the aten operators that continue a chain."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from cumulant.harness.core.signature import get_dtype_name
from cumulant.harness.trace.nodes import CallSite, ChainNode, NodeType, create_node
from cumulant.harness.trace.torch.operators import (
    SELECTOR_POSITIONS,
    STEP_FUNCTIONS,
    OperatorInfo,
    OperatorType,
)

_INDEX_ARGUMENTS = ("index", "indices", "mask")
_CAST_TEMPLATE = "{0}.to({dtype})"


@dataclass
class OperatorCall:
    """A call with nodes in place of tensors. `named` has every argument that was passed.

    The last `keyword_count` of `named` are passed by keyword. `results` are the real tensors.
    """

    info: OperatorInfo
    named: dict[str, Any]
    keyword_count: int
    results: list[torch.Tensor]
    site: CallSite
    read_leaf: Callable[[torch.Tensor], ChainNode]

    def build_nodes(self) -> list[ChainNode]:
        """Return the nodes of the first few results, or none if the call is a boundary."""
        if self.named.get("accumulate"):
            return self._build_accumulation()
        if self.named.get("reduce"):
            return []
        if self.info.name in ("max", "min") and "other" in self.named:
            return self._build_elementwise()
        return {
            OperatorType.COPY: self._build_copy,
            OperatorType.ELEMENTWISE: self._build_elementwise,
            OperatorType.REDUCTION: self._build_reduction,
            OperatorType.ROWWISE: self._build_rowwise,
            OperatorType.MOVEMENT: self._build_movement,
            OperatorType.ACCUMULATION: self._build_accumulation,
            OperatorType.SELECTION: self._build_selection,
        }[self.info.type]()

    def _create_node(
        self, node_type: NodeType, operands: list[ChainNode], **fields: Any
    ) -> ChainNode:
        result = self.results[0]
        shape, dtype = (
            fields.pop("shape", result.shape),
            fields.pop("dtype", get_dtype_name(result)),
        )
        return create_node(node_type, operands, shape, dtype, result.device, self.site, **fields)

    def _cast_node(self, node: ChainNode) -> ChainNode:
        """Return `node` in the dtype of the result."""
        if node.dtype == get_dtype_name(self.results[0]):
            return node
        fields = {"shape": node.shape, "name": "cast", "template": _CAST_TEMPLATE}
        return self._create_node(NodeType.ELEMENTWISE, [node], **fields)

    def _format_call(self) -> tuple[str, list[ChainNode]]:
        """Return the template of the call, and its operands."""
        operands: list[ChainNode] = []

        def format_value(value: Any) -> str:
            if isinstance(value, ChainNode):
                operands.append(value)
                return f"{{{len(operands) - 1}}}"
            return "{dtype}" if isinstance(value, torch.dtype) else repr(value)

        count = len(self.named) - self.keyword_count
        texts = [
            format_value(value) if position < count else f"{key}={format_value(value)}"
            for position, (key, value) in enumerate(self.named.items())
        ]
        return f"torch.ops.aten.{self.info.packet_name}({', '.join(texts)})", operands

    def _build_copy(self) -> list[ChainNode]:
        source = self.named.get("src") or self.named.get("value") or self.named["self"]
        if not isinstance(source, ChainNode) or source.device != self.results[0].device:
            return []
        if source.is_float and not self.results[0].is_floating_point():
            return []
        node, shape = self._cast_node(source), tuple(self.results[0].shape)
        if node.shape == shape:
            return [node]
        return [self._create_node(NodeType.MOVEMENT, [node], move=lambda x: x.expand(shape))]

    def _build_elementwise(self) -> list[ChainNode]:
        name = self.info.name
        if name in SELECTOR_POSITIONS:
            key = list(self.named)[SELECTOR_POSITIONS[name]]
            selector = self.named[key]
            fields = {"shape": selector.shape, "name": "cast", "template": "{0}"}
            self.named[key] = self._create_node(
                NodeType.ELEMENTWISE, [selector], is_decision=True, **fields
            )
        if name == "log_sigmoid_backward":  # Its buffer is empty on CUDA.
            template = "{0} * torch.sigmoid(-{1})"
            operands = [self.named["grad_output"], self.named["self"]]
        else:
            template, operands = self._format_call()
        template += "[0]" if len(self.results) > 1 else ""
        dtype = get_dtype_name(self.results[0])
        if self.info.written_names and any(x.is_float and x.dtype != dtype for x in operands):
            template += ".to({dtype})"
        is_decision = name in STEP_FUNCTIONS or bool(self.named.get("rounding_mode"))
        fields = {"name": name, "template": template, "is_decision": is_decision}
        return [self._create_node(NodeType.ELEMENTWISE, operands, **fields)]

    def _get_axes(self, operand: ChainNode) -> tuple[int, ...]:
        axes = self.named.get("dim")
        axes = [axes] if isinstance(axes, int) else axes or range(len(operand.shape))
        return tuple(sorted(axis % len(operand.shape) for axis in axes)) if operand.shape else ()

    def _build_reduction(self) -> list[ChainNode]:
        template, operands = self._format_call()
        if not self.results[0].is_floating_point() or not operands[0].size:
            return []
        fields = {"name": self.info.name, "axes": self._get_axes(operands[0])}
        suffixes = [f"[{i}]" for i, result in enumerate(self.results) if result.is_floating_point()]
        return [
            self._create_node(NodeType.REDUCTION, operands, template=template + suffix, **fields)
            for suffix in (suffixes if len(self.results) > 1 else [""])
        ]

    def _build_rowwise(self) -> list[ChainNode]:
        if not self.results[0].is_floating_point():
            return []
        # CUDA fuses a cast into softmax, in a form that float64 does not accept.
        if self.named.get("half_to_float"):
            self.named |= {"self": self._cast_node(self.named["self"]), "half_to_float": False}
        template, operands = self._format_call()
        dtype = operands[0].dtype if "input_dtype" in self.named else None
        fields = {"name": self.info.name, "template": template, "axes": self._get_axes(operands[0])}
        fields["dtype"] = dtype or get_dtype_name(self.results[0])
        return [self._cast_node(self._create_node(NodeType.ROWWISE, operands, **fields))]

    def _bind_movement(self) -> tuple[Callable[..., Any], list[ChainNode], tuple[ChainNode, ...]]:
        """Return the call as a function of its data and then its indices, and those nodes."""
        index_arguments = {x: self.named[x] for x in _INDEX_ARGUMENTS if x in self.named}
        data_arguments = {x: y for x, y in self.named.items() if x not in index_arguments}
        values, structure = tree_flatten([data_arguments, index_arguments])
        positions = [index for index, value in enumerate(values) if isinstance(value, ChainNode)]
        nodes = [values[position] for position in positions]
        count = sum(position < len(tree_flatten(data_arguments)[0]) for position in positions)
        constants = [None if isinstance(value, ChainNode) else value for value in values]
        packet, keys = getattr(torch.ops.aten, self.info.packet_name), list(self.named)
        positional_count = len(keys) - self.keyword_count

        def move_entries(*arrays: Any) -> Any:
            replacements = dict(zip(positions, arrays, strict=True))
            filled = [replacements.get(index, value) for index, value in enumerate(constants)]
            data, indices = tree_unflatten(filled, structure)
            named = data | indices
            return packet(*[named.pop(key) for key in keys[:positional_count]], **named)

        return move_entries, [self._cast_node(node) for node in nodes[:count]], tuple(nodes[count:])

    def _build_movement(self) -> list[ChainNode]:
        move, operands, indices = self._bind_movement()
        return [self._create_node(NodeType.MOVEMENT, operands, move=move, indices=indices)]

    def _build_accumulation(self) -> list[ChainNode]:
        """Return the sum of the base and the scattered entries, unless two have the same index."""
        accumulate, (base, addend), indices = self._bind_movement()
        scatter_entries = functools.partial(_scatter_into_zeros, accumulate, base.shape)
        ones = torch.ones(addend.shape, dtype=torch.float32, device=base.device)
        if (
            self.named.get("alpha", 1) != 1
            or scatter_entries(ones, *(x.value for x in indices)).max() > 1
        ):
            return []
        scattered = self._create_node(
            NodeType.MOVEMENT, [addend], move=scatter_entries, indices=indices
        )
        fields = {"name": "add", "template": "{0} + {1}"}
        return [self._create_node(NodeType.ELEMENTWISE, [base, scattered], **fields)]

    def _build_selection(self) -> list[ChainNode]:
        axis = self.named.get("dim", -1)
        fields = {
            "move": lambda array, index: array.gather(axis, index),
            "indices": (self.read_leaf(self.results[1]),),
        }
        return [self._create_node(NodeType.MOVEMENT, [self.named["self"]], **fields)]


def _scatter_into_zeros(
    accumulate: Callable[..., Any], shape: tuple[int, ...], addend: torch.Tensor, *indices: Any
) -> Any:
    return accumulate(addend.new_zeros(()).expand(shape), addend, *indices)


def is_index_argument(key: str, info: OperatorInfo) -> bool:
    """Return whether the argument `key` of the operator `info` is recorded as a constant index."""
    return key in _INDEX_ARGUMENTS and info.type is not OperatorType.ELEMENTWISE


def decompose_nll_loss_backward(
    gradient: torch.Tensor,
    logits: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """Return the result of `nll_loss_backward`, with one operation at the size of `logits`."""
    is_kept = target != ignore_index
    labels, axis = target * is_kept, min(1, logits.ndim - 1)
    terms = -(gradient / total_weight if reduction == 1 else gradient)
    terms = torch.where(is_kept, terms if weight is None else terms * weight[labels], 0)
    zeros = logits.new_zeros(()).expand(logits.shape)
    return zeros.scatter(axis, labels.unsqueeze(axis), terms.unsqueeze(axis))
