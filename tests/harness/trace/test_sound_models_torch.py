"""Sound torch models have no observed finding, and tracing changes none of their bits."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
import transformers
from torch import nn

from cumulant.harness import trace_numerics

pytestmark = pytest.mark.framework("torch")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
WIDTH, LENGTH = 24, 12


def create_language_model(config_class, **options):
    sizes = {"vocab_size": 200, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = config_class(**sizes, bos_token_id=0, eos_token_id=0, **options)
    tokens = torch.randint(200, (2, 16))
    mask = torch.arange(16) < torch.tensor([[16], [11]])
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask, -100)}
    return transformers.AutoModelForCausalLM.from_config(config), batch


def create_resnet():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[2] * 4, layer_type="basic"
    )
    batch = {"pixel_values": torch.randn(4, 3, 64, 64), "labels": torch.randint(2, (4,))}
    return transformers.ResNetForImageClassification(config), batch


class HandWrittenBlock(nn.Module):
    """Attention with a mask, two normalizations, a gated recurrence and several stable losses."""

    def __init__(self):
        super().__init__()
        self.projection, self.gates = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(2 * WIDTH, 2 * WIDTH)
        self.head, self.gain = nn.Linear(WIDTH, 10), nn.Parameter(torch.ones(WIDTH))
        self.temperature = nn.Parameter(torch.tensor(0.1))

    def apply_attention(self, x):
        query, key, value = self.projection(x).chunk(3, -1)
        scores = query @ key.mT / WIDTH**0.5
        scores.masked_fill_(torch.ones_like(scores[0], dtype=torch.bool).triu(1), -torch.inf)
        return F.dropout(scores.softmax(-1), 0.1) @ value

    def forward(self, x, labels):
        x = x + torch.utils.checkpoint.checkpoint(self.apply_attention, x, use_reentrant=False)
        centered = x.float() - x.float().mean(-1, keepdim=True)
        x = (centered / (centered.square().mean(-1, keepdim=True) + 1e-5).sqrt()).to(x.dtype)
        state = torch.zeros_like(x[:, 0])
        for row in (x * self.gain).unbind(1)[:4]:
            gate, candidate = self.gates(torch.cat([row, state], -1)).chunk(2, -1)
            state = torch.lerp(state, candidate.tanh().to(x.dtype), gate.sigmoid().to(x.dtype))
        logits = self.head(F.normalize(state, dim=-1)).float() * self.temperature.exp()
        log_probabilities, targets = logits.log_softmax(-1), F.one_hot(labels, 10).float()
        advantages = (logits[:, 0] - logits[:, 0].mean()).detach()
        return (
            F.cross_entropy(logits, labels, label_smoothing=0.1)
            + (torch.logsumexp(logits, -1) - logits.gather(1, labels[:, None])[:, 0]).mean()
            + F.binary_cross_entropy_with_logits(logits, targets)
            + F.kl_div(log_probabilities, targets, reduction="batchmean")
            + F.smooth_l1_loss(logits, targets)
            + F.mse_loss(logits.topk(3).values, targets[:, :3])
            + (log_probabilities.exp() * log_probabilities).sum(-1).mean()
            + (advantages * log_probabilities[:, 1]).mean()
            + torch.where(logits > 0, logits.clamp(min=1e-6).sqrt(), 0.0).mean()
        )


def create_block():
    return HandWrittenBlock(), {
        "x": torch.randn(6, LENGTH, WIDTH),
        "labels": torch.randint(10, (6,)),
    }


create_gpt2 = functools.partial(create_language_model, transformers.GPT2Config)
create_llama = functools.partial(
    create_language_model, transformers.LlamaConfig, intermediate_size=64, num_key_value_heads=2
)
create_eager_llama = functools.partial(create_llama, attn_implementation="eager")
ADAM, SGD = torch.optim.AdamW, functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9)
CASES = {
    "gpt2": (create_gpt2, "float32", ADAM),
    "resnet": (create_resnet, "float32", SGD),
    "llama": (create_llama, "float32", functools.partial(ADAM, foreach=True)),
    "llama-autocast": (create_llama, "autocast", SGD),
    "llama-bfloat16": (create_eager_llama, "bfloat16", ADAM),
    "block": (create_block, "float32", torch.optim.RMSprop),
    "block-autocast": (create_block, "autocast", torch.optim.Adafactor),
}


def run_steps(model, batch, precision, create_optimizer, device, step_count=1):
    """Return the losses, the gradients, the parameters and the random state after the steps."""
    torch.manual_seed(1)
    optimizer, losses = create_optimizer(model.parameters()), []
    for _ in range(step_count):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"):
            output = model(**batch)
        losses.append(getattr(output, "loss", output))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    gradients = [parameter.grad for parameter in model.parameters()]
    return [*losses, *gradients, *model.state_dict().values(), torch.rand(4, device=device)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_sound_model_has_no_finding_and_keeps_its_bits(name, device):
    create_model, precision, create_optimizer = CASES[name]
    torch.manual_seed(0)
    model, batch = create_model()
    model.to(device, torch.bfloat16 if precision == "bfloat16" else torch.float32).train()
    options = {key: value.to(device) for key, value in batch.items()}, precision, create_optimizer
    expected = run_steps(copy.deepcopy(model), *options, device)
    with trace_numerics() as trace:
        actual = run_steps(model, *options, device)
    assert not trace.findings, str(trace)
    assert not trace.not_checked, str(trace)
    assert trace.comparison_count > 1
    if device == "cpu":  # CUDA's own backward kernels are not deterministic.
        assert all(torch.equal(*pair) for pair in zip(actual, expected, strict=True))
