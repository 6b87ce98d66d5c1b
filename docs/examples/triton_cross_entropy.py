"""A cross-entropy in Triton that reads each row of logits in blocks, with an online softmax."""

import torch
import triton
import triton.language as tl

BLOCK_SIZE = 2048


@triton.jit
def forward_kernel(logits, labels, losses, maxima, totals, class_count, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)  # row * class_count can exceed 2³¹
    logits += row * class_count
    maximum, total = float("-inf"), 0.0
    for start in range(0, class_count, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        z = tl.load(logits + columns, columns < class_count, float("-inf")).to(tl.float32)
        new_maximum = tl.maximum(maximum, tl.max(z))
        shift = tl.where(new_maximum == float("-inf"), 0.0, new_maximum)  # avoids inf - inf
        total = total * tl.exp(maximum - shift) + tl.sum(tl.exp(z - shift))
        maximum = new_maximum
    labelled = tl.load(logits + tl.load(labels + row)).to(tl.float32)
    tl.store(losses + row, (maximum - labelled) + tl.log(total))
    tl.store(maxima + row, maximum)
    tl.store(totals + row, total)


@triton.jit
def backward_kernel(
    logits, labels, maxima, totals, upstream, out, class_count, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets, is_inside = row * class_count + columns, columns < class_count
    z = tl.load(logits + offsets, is_inside, float("-inf")).to(tl.float32)
    probabilities = tl.exp(z - tl.load(maxima + row)) / tl.load(totals + row)
    one_hot = tl.where(columns == tl.load(labels + row), 1.0, 0.0)
    tl.store(out + offsets, (probabilities - one_hot) * tl.load(upstream + row), is_inside)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        logits, labels = logits.contiguous(), labels.contiguous()
        row_count, class_count = logits.shape
        losses, maxima, totals = (
            logits.new_empty(row_count, dtype=torch.float32) for _ in range(3)
        )
        forward_kernel[row_count,](logits, labels, losses, maxima, totals, class_count, BLOCK_SIZE)
        ctx.save_for_backward(logits, labels, maxima, totals)
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, upstream):
        logits = ctx.saved_tensors[0]
        row_count, class_count = logits.shape
        gradient = torch.empty_like(logits)
        backward_kernel[row_count, triton.cdiv(class_count, BLOCK_SIZE)](
            *ctx.saved_tensors, upstream.contiguous(), gradient, class_count, BLOCK_SIZE
        )
        return gradient, None


def cross_entropy(logits, labels):
    """Return the float32 loss of each row of `logits`, for the class indices `labels`."""
    return CrossEntropy.apply(logits, labels)
