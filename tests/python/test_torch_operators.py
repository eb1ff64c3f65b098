"""Each operator goes from PyTorch to the graph, and from there both back to PyTorch and to ONNX Runtime."""

import planish
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree
from torch_support import Function, assert_same, assert_trains_alike, randomized, run_file


def written_through_views(x):
    x = x.clone()
    x[:, 1:3] *= 2
    x[:, 0, 2] = 0
    canvas = x.new_zeros(x.shape[0], 6, 6, 6)
    canvas[:, 1:5] = x
    return canvas


def attention(x, **options):
    return F.scaled_dot_product_attention(x, x.flip(1) * 0.5, x.sin(), **options)


def without_gradient(x):
    with torch.no_grad():
        level = x.abs().mean(1, keepdim=True)
    return x * level + x.detach() * x


# Each takes a tensor of [batch, 4, 6, 6].
FUNCTIONS = {
    "arithmetic": lambda x: [
        2 - x,
        x / 3,
        1 / (x * x + 1),
        x**2,
        2**x,
        -x,
        torch.add(x, x.sin(), alpha=2),
        x % 0.7,
        x.detach() // 0.7,
        x.div(0.7, rounding_mode="trunc"),
    ],
    "unary": lambda x: [
        x.abs().sqrt(),
        x.exp(),
        x.abs().log1p(),
        x.expm1(),
        (x * x + 1).rsqrt(),
        x.erf(),
        x.square(),
        x.floor(),
        x.round(),
        x.sign(),
        x.atan(),
    ],
    "activations": lambda x: [
        f(x * 3)
        for f in (
            F.relu,
            F.relu6,
            F.gelu,
            F.silu,
            F.mish,
            F.elu,
            F.selu,
            F.celu,
            F.softplus,
            F.hardswish,
            F.hardsigmoid,
            F.hardtanh,
            F.leaky_relu,
            torch.tanh,
        )
    ],
    "decomposed": lambda x: [
        F.gelu(x, approximate="tanh"),
        F.glu(x, 1),
        F.softplus(x, 2),
        F.logsigmoid(x),
        F.softsign(x),
        F.normalize(x),
        torch.lerp(x, x.cos(), 0.3),
        torch.addcmul(x, x, x),
        F.rms_norm(x, [6]),
    ],
    "clamps": lambda x: [
        x.clamp(-1, 0.5),
        x.clamp(min=0.1),
        x.clamp_max(0.2),
        x.clamp(x.sin(), None),
        torch.maximum(x, x.cos()),
        torch.min(x, x.cos()),
    ],
    "masks": lambda x: [
        torch.where((x > 0) & ~(x >= 1) | (x == 2), x, 0.5),
        x.masked_fill(x < -1, 3),
        x * (x != 0.5),
        (x > 1).any(1),
        (x > -2).all(-1),
        (x <= 0).float() + x.long(),
    ],
    "reductions": lambda x: [
        x.sum((1, 2)),
        x.mean(-1, True),
        x.mean(),
        x.amax(1),
        *x.max(2),
        x.min(),
        x.argmin(1),
        x.var(1),
        x.std((2, 3), unbiased=False),
        *torch.var_mean(x, 1, keepdim=True),
        x.norm(dim=1),
        x.logsumexp(1),
        x.cumsum(2),
        *x.topk(2),
    ],
    "softmax": lambda x: [x.softmax(1), x.log_softmax(-1)],
    "products": lambda x: [
        x @ x.mT,
        torch.einsum("bchw,bdhw->bcd", x, x),
        torch.baddbmm(x[:, 0], x[:, 1], x[:, 2], beta=2, alpha=0.5),
    ],
    "views": lambda x: [
        x.view(x.size(0), -1),
        x.reshape(-1, 6),
        x.flatten(2),
        x.unflatten(1, (2, 2)),
        x[:, :1].squeeze(1),
        x[:, None],
        x.permute(0, 2, 3, 1),
        x.transpose(0, 1),
        x.flatten(),
        x.reshape(x.size(0) * 2, 2, -1).view_as(x),
        x.movedim(1, 3),
    ],
    "parts": lambda x: [
        *x.chunk(3, 2),
        *x.split([1, 3], 1),
        *x.unbind(1),
        x[:, -1],
        x[..., 1::2],
        x[:, :, -4:-1],
        x.narrow(2, 1, 3),
        torch.cat([x, x * 2], -1),
        torch.stack([x, -x], 2),
    ],
    "moves": lambda x: [
        x.flip(1, 3),
        x.roll((1, -2), (2, 3)),
        x.repeat(1, 2, 1, 1),
        x[:, :1].expand(-1, 3, -1, -1),
        x.tril(),
        x.triu(1),
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(x, 2),
        x.repeat_interleave(2, 1),
        F.channel_shuffle(x, 2),
    ],
    "indices": lambda x: [
        x[:, [3, 0, -1]],
        x[:, :, [0, 1], [5, -2]],
        x[:, [0, 1], :, [2, 3]],
        x.index_select(2, torch.tensor([4, 1])),
        x.gather(1, x.argmax(1, True)),
        x[torch.arange(x.size(0)), x[:, :, 0, 0].argmax(1)],
    ],
    "pads": lambda x: (
        [F.pad(x, (1, 2, 0, 1), mode) for mode in ("reflect", "replicate", "circular")]
        + [F.pad(x, (0, 0, 1, -1, 2, 0), value=2.0)]
    ),
    "makers": lambda x: [
        x + torch.ones_like(x),
        x + x.new_full((x.size(0), 1, 1, 1), 2.0),
        x * torch.arange(6),
        x + torch.arange(x.size(0)).view(-1, 1, 1, 1),
        x / x.size(0),
    ],
    "pools": lambda x: [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 1, dilation=2),
        F.avg_pool2d(x, 3, 1, 1),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 4, 4, ceil_mode=True),
        F.avg_pool1d(x[:, 0], 2),
    ],
    "adaptive pools": lambda x: [
        pool(x, size) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in (1, 3, (4, 7))
    ],
    "resizing": lambda x: [
        F.interpolate(x, scale_factor=2.0),
        F.interpolate(x, (9, 4)),
        F.interpolate(x, (8, 8), mode="nearest-exact"),
        F.interpolate(x, (9, 5), mode="bilinear"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, (11, 8), mode="bilinear", align_corners=True),
        F.interpolate(x, (9, 9), mode="bicubic"),
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False),
    ],
    "attention": lambda x: [
        attention(x),
        attention(x, is_causal=True, scale=0.3),
        attention(x, attn_mask=x[:, :1] > 1),
        attention(x, attn_mask=x.cos()),
        attention(x, dropout_p=0.0),
    ],
    "in place": lambda x: F.relu((x * 2).add_(1).mul_(x), inplace=True),
    "through views": written_through_views,
    "without gradient": without_gradient,
}
LAYERS = {
    "conv": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2),
    "conv same": lambda: nn.Conv2d(4, 6, 4, padding="same", dilation=(1, 2)),
    "conv reflect": lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3), nn.BatchNorm1d(5)),
    "conv3d": lambda: nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 3, 2), nn.BatchNorm3d(3)),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 6, 3)),
    "linear": lambda: nn.Sequential(
        nn.Linear(6, 5), nn.Flatten(), nn.Linear(120, 7, bias=False), nn.BatchNorm1d(7)
    ),
    "norms": lambda: nn.Sequential(
        nn.GroupNorm(2, 4),
        nn.Tanh(),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm([6, 6]),
        nn.PReLU(4),
        nn.LayerNorm(6, elementwise_affine=False),
    ),
    "bare batch norms": lambda: nn.Sequential(
        nn.BatchNorm2d(4, affine=False), nn.Tanh(), nn.BatchNorm2d(4, track_running_stats=False)
    ),
    "encoder": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(6, 2, 8, dropout=0.2, batch_first=True)
    ),
    "embedding": lambda: Function(
        lambda m, x: m.table(x.argmax(1)) * x[:, 0, ..., None], table=nn.Embedding(4, 3, padding_idx=1)
    ),
    "recurrent": lambda: Function(
        lambda m, x: m.gru(m.lstm(x[:, 0, :3])[0])[0],
        lstm=nn.LSTM(6, 4, batch_first=True),
        gru=nn.GRU(4, 3, batch_first=True),
    ),
    "own matrix": lambda: Function(
        lambda m, x: x @ m.matrix + m.shift,
        matrix=nn.Parameter(torch.ones(6, 3)),
        shift=nn.Parameter(torch.ones(3)),
    ),
}


def check_both_ways(layer, tmp_path, free=None):
    model = randomized(nn.Sequential(nn.Conv2d(4, 4, 1), layer))
    example, other = (
        torch.randn(1, 4, 6, 6),
        torch.randn(5, 4, 6, 6, generator=torch.Generator().manual_seed(3)),
    )
    expected = model(other)
    transformed = planish.transform(model, example, dynamic_axes=free).model
    assert_same(transformed(other), expected)
    file = planish.export(transformed, tmp_path / "model.onnx")
    assert_same(run_file(file, other), pytree.tree_leaves(expected))
    assert_same(pytree.tree_leaves(planish.transform(file).model(other)), pytree.tree_leaves(expected))
    assert_trains_alike(transformed, model, [other])


@pytest.mark.filterwarnings("error:.*(batch size|eval mode)")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, tmp_path):
    # The rows of "makers" depend on their number, so its batch is not free by itself.
    check_both_ways(
        Function(lambda _, x: FUNCTIONS[name](x)), tmp_path, {0: [0]} if name == "makers" else None
    )


@pytest.mark.filterwarnings("error:.*(batch size|eval mode)")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, tmp_path):
    check_both_ways(LAYERS[name](), tmp_path)
