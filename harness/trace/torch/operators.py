"""Classifies aten operators: those that continue a chain, the boundaries, and the opaque ones."""

import enum
import functools
import re
from typing import Any, NamedTuple

import torch

from cumulant.harness.trace.torch.hiding import FORWARD_NAMES


class OperatorType(enum.Enum):
    """How the tracer records an operator."""

    VIEW = enum.auto()  # or another operator that reads and writes no values
    ALLOCATION = enum.auto()
    FACTORY = enum.auto()
    RANDOM = enum.auto()
    COPY = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    ROWWISE = enum.auto()
    MOVEMENT = enum.auto()
    ACCUMULATION = enum.auto()  # adds entries at indices
    SELECTION = enum.auto()  # returns entries and their indices
    DECOMPOSED = enum.auto()  # recorded as the operators of torch's own decomposition
    COMPOSITE = enum.auto()  # has no kernel but other operators
    BOUNDARY = enum.auto()
    OPAQUE = enum.auto()


class OperatorInfo(NamedTuple):
    """The properties of one overload."""

    type: OperatorType
    name: str  # without a namespace, underscores at its ends or the prefix `special_`
    packet_name: str  # of the operator that computes the same on single tensors, out of place
    is_foreach: bool
    written_names: tuple[str, ...]  # the arguments that it modifies


_NAMES = {
    OperatorType.VIEW: "unsafe_view unsafe_split unsafe_split_with_sizes record_stream "
    "is_same_size is_pinned has_same_storage_numel sym_size sym_stride sym_numel "
    "sym_storage_offset is_set_to assert_tensor_metadata",
    OperatorType.ALLOCATION: "empty empty_like new_empty empty_strided new_empty_strided "
    "empty_permuted resize resize_as set",
    OperatorType.FACTORY: "zeros zeros_like new_zeros ones ones_like new_ones full full_like "
    "new_full scalar_tensor arange linspace logspace eye zero efficientzerotensor range "
    "new_zeros_with_same_feature_meta hann_window hamming_window blackman_window bartlett_window "
    "kaiser_window",
    OperatorType.COPY: "clone to_copy copy fill",
    OperatorType.ELEMENTWISE: "softplus_backward log_sigmoid_forward log_sigmoid_backward "
    "hardswish hardswish_backward hardsigmoid hardsigmoid_backward hardtanh_backward elu_backward "
    "leaky_relu_backward gelu gelu_backward silu_backward mish_backward floor_divide "
    "native_dropout_backward masked_fill prelu_kernel softshrink_backward hardshrink_backward",
    OperatorType.REDUCTION: "sum nansum mean prod amax amin max min logsumexp var std var_mean "
    "std_mean linalg_vector_norm norm",
    OperatorType.ROWWISE: "softmax safe_softmax log_softmax softmax_backward_data "
    "log_softmax_backward_data cumsum cumprod logcumsumexp",
    OperatorType.MOVEMENT: "cat stack gather index index_select unsafe_index take masked_select "
    "flip roll repeat tril triu constant_pad_nd select_backward slice_backward diagonal_backward "
    "slice_scatter select_scatter diag_embed scatter index_put index_put_impl index_copy "
    "index_fill masked_scatter masked_scatter_backward diagonal_copy diagonal_scatter narrow_copy "
    "slice_copy select_copy permute_copy transpose_copy expand_copy unfold_copy rot90 block_diag "
    "unsafe_index_put",
    OperatorType.ACCUMULATION: "scatter_add index_add",
    OperatorType.SELECTION: "sort topk",
    OperatorType.DECOMPOSED: "nll_loss_forward nll_loss2d_forward nll_loss_backward "
    "nll_loss2d_backward mse_loss mse_loss_backward binary_cross_entropy "
    "binary_cross_entropy_backward binary_cross_entropy_with_logits smooth_l1_loss "
    "smooth_l1_loss_backward huber_loss huber_loss_backward soft_margin_loss "
    "soft_margin_loss_backward glu glu_backward",
    # The last two are discontinuous, and exact.
    OperatorType.BOUNDARY: "local_scalar_dense equal allclose argmax argmin any all nonzero isin "
    "count_nonzero searchsorted bucketize unique2 unique_dim unique_consecutive bincount histc "
    "aminmax median kthvalue cummax cummin trace scatter_reduce unfold_backward im2col col2im "
    "assert_async pin_memory amp_update_scale amp_foreach_non_finite_check_and_unscale "
    "is_all_true is_any_true unique unique_dim_consecutive nanmedian mode nonzero_static histogram "
    "pack_padded_sequence affine_grid_generator lu_unpack addr prelu_kernel_backward "
    "remainder fmod frac",
}
_TYPES = {name: key for key, names in _NAMES.items() for name in names.split()}
_BOUNDARY_PATTERN = re.compile(
    r"mm(_|$)|mv$|dot$|linear|conv|attention|transformer|embedding|_norm|pool|upsample|pad\dd"
    r"|shuffle|grid_sampler|rnn|lstm|gru|linalg|cholesky|triangular|fft|dist"
)
# By operator: the position of the tensor that selects a branch of a discontinuous function.
SELECTOR_POSITIONS = dict.fromkeys(
    [
        "threshold_backward",
        "hardtanh_backward",
        "leaky_relu_backward",
        "hardswish_backward",
        "hardsigmoid_backward",
        "softshrink_backward",
        "hardshrink_backward",
    ],
    1,
)
STEP_FUNCTIONS = frozenset(
    ["floor", "ceil", "round", "trunc", "sign", "sgn", "floor_divide", "heaviside"]
)


@functools.cache
def get_operator_info(operator: Any) -> OperatorInfo:
    """Return the properties of the overload `operator`."""
    packet_name = operator.overloadpacket.__name__
    if not packet_name.endswith("__"):
        packet_name = packet_name.removesuffix("_")
    is_foreach = packet_name.startswith("_foreach_")
    packet_name = packet_name.removeprefix("_foreach_")
    name = packet_name.strip("_").removeprefix("special_")
    arguments = operator._schema.arguments
    written = tuple(
        argument.name
        for argument in arguments
        if argument.alias_info and argument.alias_info.is_write
    )
    return OperatorInfo(
        _classify_operator(operator, name, packet_name), name, packet_name, is_foreach, written
    )


def _classify_operator(operator: Any, name: str, packet_name: str) -> OperatorType:
    def has_kernel(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))

    if operator.namespace in ("prim", "profiler"):
        return OperatorType.VIEW
    if operator.namespace in ("c10d", "_c10d_functional") or name in FORWARD_NAMES:
        return OperatorType.BOUNDARY
    if operator.namespace != "aten":
        return OperatorType.OPAQUE
    if _TYPES.get(name) in (OperatorType.VIEW, OperatorType.ALLOCATION):
        return _TYPES[name]
    if has_kernel("CompositeImplicitAutograd") and not any(
        map(has_kernel, ("CPU", "CUDA", "CompositeExplicitAutograd"))
    ):
        return OperatorType.COMPOSITE
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return OperatorType.VIEW
    if name in _TYPES:
        return _TYPES[name]
    if _BOUNDARY_PATTERN.search(name) and name != "log_normal":
        return OperatorType.BOUNDARY
    if torch.Tag.nondeterministic_seeded in operator.tags:
        return OperatorType.BOUNDARY if "dropout" in name else OperatorType.RANDOM
    packet = getattr(torch.ops.aten, packet_name, None)
    overloads = [getattr(packet, key) for key in packet.overloads()] if packet else []
    if any(torch.Tag.pointwise in overload.tags for overload in overloads):
        return OperatorType.ELEMENTWISE
    return OperatorType.OPAQUE
