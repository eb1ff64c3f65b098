"""`transform`, its plans and patterns of the user's own."""

import collections
import copy
import io
import re
import signal
import subprocess
import sys
from pathlib import Path

import planish
import pytest
import torch
import torchvision
from planish import Constant, op
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.tensorrt import TENSORRT_PATTERNS
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn import functional as F
from torch.nn.utils import prune
from torch_support import (
    Function,
    assert_same,
    assert_trains_alike,
    images,
    randomized,
    run_file,
    small_resnet,
)

Pair = collections.namedtuple("Pair", ["scores", "features"])


def fused_names(module):
    return [name for name, child in module.named_children() if isinstance(child, planish.FusedModule)]


def test_fused_modules_have_ordinary_children_and_matches_name_the_users_modules():
    result = planish.transform(small_resnet(), (images(1),))
    assert isinstance(result.model, fx.GraphModule)
    assert fused_names(result.model) == [
        "FusedConvBNActMaxPool_0",
        "FusedConvBNAct_0",
        "FusedConvBNAddAct_0",
        "FusedLinear_0",
    ]
    stem = result.model.FusedConvBNActMaxPool_0
    assert [type(child) for child in (stem.conv, stem.bn, stem.act, stem.maxpool)] == [
        nn.Conv2d,
        nn.BatchNorm2d,
        nn.ReLU,
        nn.MaxPool2d,
    ]
    assert type(result.model.FusedLinear_0.linear) is nn.Linear
    assert "fuse-conv: 4.conv2, 4.bn2, 4 -> FusedConvBNAddAct_0" in map(str, result.matches)
    assert "class FusedConvBNActMaxPool" in result.model.print_readable(print_output=False)


def test_the_users_module_is_left_untouched():
    model = small_resnet().train()
    model[1].eval()
    before = copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    transformed = planish.transform(model, images(2)).model
    assert torch.equal(torch.get_rng_state(), random_state)
    assert transformed.training
    assert not transformed.FusedConvBNActMaxPool_0.bn.training
    assert transformed.FusedConvBNAct_0.bn.training
    transformed(images(2)).sum().backward()
    torch.optim.SGD(transformed.parameters(), lr=1).step()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in model[:3]] == [True, False, True]
    assert all(parameter.grad is None for parameter in model.parameters())


def with_shapes(model):
    traced = planish.symbolic_trace(model)
    ShapeProp(traced).propagate(images(1))
    return traced


FORMS = {
    "eager": lambda model: model,
    "traced": fx.symbolic_trace,
    "traced with shapes": with_shapes,
    "exported": lambda model: torch.export.export(model, (images(1),)).module(),
    "program": lambda model: torch.export.export(model, (images(1),)),
    "transformed": lambda model: planish.transform(model, images(1)).model,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_model_needs_no_example(form):
    model = small_resnet()
    result = planish.transform(FORMS[form](model), patterns=TENSORRT_PATTERNS)
    assert_same(result.model.eval()(images(3)), model(images(3)))
    assert fused_names(result.model)[:2] == ["FusedConvBNActMaxPool_0", "FusedConvBNAct_0"]
    assert form == "transformed" or "4.conv1" in str(result.matches[-3])
    assert_trains_alike(result.model, model, [images(4)])


def test_height_and_width_are_free_without_an_example_and_checked_with_one():
    model, wide = small_resnet(), torch.randn(1, 3, 20, 46)
    assert_same(planish.transform(model).model(wide), model(wide))
    assert_same(planish.transform(model, images(1), dynamic_axes={"input": [2, 3]}).model(wide), model(wide))
    with pytest.raises(planish.UsageError, match=r"shape \[1, 3, 20, 46\].*dynamic_axes"):
        planish.transform(model, images(1)).model(wide)


def test_free_sizes_may_be_computed_with(tmp_path):
    def forward(m, x):
        tokens = m.conv(x).flatten(2).transpose(1, 2)
        grid = tokens.transpose(1, 2).reshape(x.size(0), -1, x.size(2) // 2, x.size(3) // 2)
        return F.pad(F.interpolate(grid, x.shape[2:], mode="bilinear"), (0, -x.size(3) % 8))

    model, other = Function(forward, conv=nn.Conv2d(3, 4, 2, 2)), torch.randn(3, 3, 10, 26)
    transformed = planish.transform(model, images(1, 20), dynamic_axes={0: [2, 3]}).model
    assert_same(transformed(other), model(other))
    assert_same(run_file(planish.export(transformed, tmp_path / "m.onnx"), other), [model(other)])


@pytest.mark.parametrize(
    "model", [nn.Linear(4, 2), nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))]
)
def test_the_error_says_how_to_pass_examples(model):
    with pytest.raises(
        planish.UsageError, match=r"needs example inputs: pass them, as in transform\(model, "
    ):
        planish.transform(model)


def test_inputs_and_outputs_keep_their_structure():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, pair, mask=None, *, double=False):
            y = self.linear(pair[0] + pair[1]["b"]) * mask * (2 if double else 1)
            return {"pair": Pair(y, [y, pair[0]]), "nothing": None, "count": 3}

    def arguments(rows):
        return {
            "double": True,
            "pair": (torch.randn(rows, 4), {"b": torch.randn(rows, 4)}),
            "mask": torch.rand(rows, 1),
        }

    model, given = Model(), arguments(3)
    transformed = planish.transform(model, arguments(1)).model
    assert_same(transformed(**given), model(**given))
    with pytest.raises(planish.UsageError, match="'double' was True when the module was captured"):
        transformed(**given | {"double": False})


def test_a_model_that_fixes_its_batch_size_says_so():
    model = Function(lambda m, x: m.linear(x.view(1, -1)), linear=nn.Linear(6, 2))
    with pytest.warns(UserWarning, match="only takes batches of 1"):
        transformed = planish.transform(model, torch.randn(1, 2, 3)).model
    x = torch.randn(1, 2, 3)
    assert_same(transformed(x), model(x))


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
        self.c.weight = self.b.weight
        self.a.bias.requires_grad_(False)
        self.depth, self.channels = torchvision.ops.StochasticDepth(0.5, "row"), nn.Dropout2d(0.3)
        self.scale = nn.Parameter(torch.ones(1))
        self.frozen, self.stuck = torchvision.ops.FrozenBatchNorm2d(8), nn.BatchNorm2d(8)

    def train(self, mode=True):
        super().train(mode)
        self.stuck.eval()
        return self

    def forward(self, x):
        x = self.channels(self.frozen(self.a(x))) * self.scale
        x = x + self.depth(self.stuck(self.b(x))) + x.detach()
        x = x + torchvision.ops.stochastic_depth(self.c(x), 0.4, "row", self.training)
        return F.dropout(x, 0.2, self.training) + F.dropout(x, 0.9, training=False)


def test_training_behaves_as_in_the_original():
    model = randomized(Noisy())
    nn.init.ones_(model.scale)
    transformed = planish.transform(model, images(1)).model
    assert_same(transformed(images(6)), model(images(6)))
    assert_trains_alike(transformed, model, [images(6)])
    assert not torch.equal(transformed(images(6)), transformed(images(6)))
    assert sum(p.numel() for p in transformed.parameters() if p.requires_grad) == sum(
        p.numel() for p in model.parameters() if p.requires_grad
    )
    assert not any(module.training for module in transformed.modules() if isinstance(module, nn.BatchNorm2d))


def test_heads_that_only_exist_in_training_are_reported():
    class Auxiliary(nn.Linear):
        def forward(self, x):
            return (super().forward(x), x) if self.training else super().forward(x)

    with pytest.warns(UserWarning, match="computes in training what it does in eval mode, in: Auxiliary"):
        assert planish.transform(Auxiliary(4, 2), torch.randn(1, 4)).model(torch.randn(3, 4)).shape == (3, 2)


class Dropping(nn.Linear):
    def forward(self, x):
        return F.dropout(super().forward(x), 0.5, self.training)


class Clamped(nn.Linear):
    def forward(self, x):
        return super().forward(x) if self.training else super().forward(x).clamp(-50, 50)


def test_code_that_only_runs_in_eval_mode_is_kept(tmp_path):
    model = nn.Sequential(Dropping(4, 4), Clamped(4, 2)).eval()
    small, large = torch.randn(2, 4), 1e3 * torch.randn(8, 4)
    with pytest.warns(UserWarning, match="in eval mode, in: Clamped$"):
        transformed = planish.transform(model, small).model
    assert_same(transformed(large), model(large))
    assert_same(run_file(planish.export(model, tmp_path / "m.onnx", small), large), [model(large)])
    assert_trains_alike(transformed, model, [torch.randn(8, 4)])


def test_held_constants_are_not_mistaken_for_others(tmp_path):
    def forward(m, x):
        y = m.a(x).mean(1).sum(1, keepdim=True)
        return [y * torch.full([3], number) for number in (2.0, 3.0, 4.0, 5.0)]

    model, x = Function(forward, a=nn.Linear(4, 4)), torch.randn(2, 5, 4)
    assert_same(run_file(planish.export(planish.transform(model, x).model, tmp_path / "m.onnx"), x), model(x))


def test_a_custom_backward_is_reported():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, gradient: -gradient)

    with pytest.warns(UserWarning, match="does not call the backward, of: Reversal"):
        planish.transform(Function(lambda m, x: Reversal.apply(m.a(x)), a=nn.Linear(4, 2)), torch.randn(1, 4))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: m.a(x) if x.size(0) > 1 else -m.a(x), "treats a batch of 1 differently"),
        (lambda m, x: m.a(x).softmax(0), "first axis is thus no batch"),
    ],
)
def test_a_first_axis_that_does_not_act_as_a_batch_stays_fixed(forward, message):
    model, x = Function(forward, a=nn.Linear(4, 2)), torch.randn(4, 4)
    with pytest.warns(UserWarning, match=message):
        transformed = planish.transform(model, x).model
    assert_same(transformed(x), model(x))
    with pytest.raises(planish.UsageError, match="dynamic_axes"):
        transformed(x[:1])


def test_a_squeezed_batch_axis_is_reported():
    with pytest.warns(UserWarning, match="keeps the batch axis even for a batch of 1"):
        planish.transform(Function(lambda m, x: m.a(x).squeeze(), a=nn.Linear(4, 2)), torch.randn(1, 4))


def test_modes_carry_over():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 2))
    x = torch.randn(8, 4)
    model[1].eval()
    assert_same(planish.transform(model, x).model(x), model(x))
    assert_same(planish.transform(torch.export.export(model.eval(), (x,))).model(x), model(x))
    with pytest.raises(planish.UnsupportedError, match="export the model in eval mode"):
        planish.transform(torch.export.export(small_resnet().train(), (images(2),)))


@pytest.mark.parametrize("training", [False, True])
def test_a_traced_models_functional_dropout_follows_the_mode(training):
    model, x = Dropping(4, 4).train(training), torch.randn(8, 4)
    assert_trains_alike(planish.transform(planish.symbolic_trace(model), x).model, model, [x])


def test_dropout_between_recurrent_layers_is_kept():
    model = Function(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(4, 4, 2, batch_first=True, dropout=0.5))
    x = torch.randn(4, 3, 4)
    transformed = planish.transform(model, x).model
    assert not torch.equal(transformed(x), transformed(x))
    assert_same(transformed.eval()(x), model.eval()(x))


@pytest.mark.parametrize(
    "function", [lambda x: F.softplus(1e3 * x, beta=2), lambda x: (0 * x).std(1) + x[:, 0]]
)
def test_gradients_stay_finite(function):
    model, x = Function(lambda m, x: function(m.a(x)), a=nn.Linear(4, 4)), torch.randn(8, 4)
    assert_trains_alike(planish.transform(model, x).model, model, [x])


def test_what_is_made_in_inference_mode_trains():
    model = small_resnet()
    with torch.inference_mode():
        transformed = planish.transform(model, images(1)).model
    assert_trains_alike(transformed, model, [images(4)])


EDITS = {
    "hook": lambda stem: stem.conv.register_forward_hook(lambda _module, _inputs, y: -y),
    "another norm": lambda stem: setattr(stem, "bn", nn.GroupNorm(2, 16)),
    "pruning": lambda stem: prune.l1_unstructured(stem.conv, "weight", 0.5),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_reach_the_file(edit, tmp_path):
    module = planish.transform(small_resnet(), images(1)).model
    EDITS[edit](module.FusedConvBNActMaxPool_0)
    assert_same(run_file(planish.export(module, tmp_path / "m.onnx"), images(2)), [module(images(2))])


def test_a_match_can_be_turned_off():
    model = small_resnet()
    plan = planish.get_transformation_plan(model, images(1))
    next(match for match in plan.matches if match.fused == "FusedConvBNActMaxPool_0").apply = False
    assert "0, 1, 2, 3 (off)" in str(plan).replace(" -> FusedConvBNActMaxPool_0", "")
    first, second = (planish.apply_transformation_plan(plan).model for _ in range(2))
    assert fused_names(first)[:2] == ["FusedConvBNAct_0", "FusedConvBNAct_1"]
    assert isinstance(first.MaxPool2d_0, nn.MaxPool2d)
    assert_same(first(images(2)), model(images(2)))
    assert first.FusedConvBNAct_0.conv.weight is not second.FusedConvBNAct_0.conv.weight


class Softplus(planish.Pattern):
    expression = op("Log", op("Add", 1, op("Exp", "x")))

    def check(self, found):
        return len(found["x"].shape) == 2 or "it is no matrix"

    def replace(self, found):
        return op("Softplus", found["x"])


class ScaledTanh(planish.Pattern):
    expression = op("Mul", op("Tanh", "x"), Constant("factor"))
    fused = "FusedScaledTanh"


def test_patterns_written_in_python_run_in_the_engine():
    def forward(m, x):
        shared = x.sin().exp()
        return (x.exp() + 1).log().tanh() * m.factor, (x[None].exp() + 1).log(), (shared + 1).log() + shared

    model, x = Function(forward, factor=nn.Parameter(torch.rand(4))), torch.randn(3, 4)
    result = planish.transform(model, x, [Softplus, *ONNXRUNTIME_PATTERNS, ScaledTanh()])
    assert_same(result.model(x), model(x))
    assert [type(module) for module in result.model.modules()].count(nn.Softplus) == 1
    assert fused_names(result.model) == ["FusedScaledTanh_0"]
    assert sorted((r.why, r.message[:15]) for r in result.refusals if r.pattern == "Softplus") == [
        ("declined", "it is no matrix"),
        ("value-escapes", "'Exp:0' is also"),
    ]


def test_a_pattern_cannot_drop_a_parameter_and_its_errors_arrive():
    class Forgetful(planish.Pattern):
        expression = op("Mul", "x", Constant("factor"))

        def replace(self, found):
            return op("Mul", found["x"], found["factor"].constant)

    class Faulty(Forgetful):
        def replace(self, found):
            raise KeyError("mine")

    class Misspelt(Forgetful):
        def replace(self, found):
            return op("Times", found["x"], found["factor"])

    model, x = Function(lambda m, x: x * m.factor, factor=nn.Parameter(torch.rand(4))), torch.randn(3, 4)
    assert [refusal.why for refusal in planish.transform(model, x, [Forgetful]).refusals] == [
        "trained-parameter"
    ]
    with pytest.raises(KeyError, match="mine"):
        planish.transform(model, x, [Faulty])
    with pytest.raises(planish.Error, match="'Misspelt' makes 'Times'"):
        planish.transform(model, x, [Misspelt])
    with pytest.raises(planish.UsageError, match="more than one target"):
        planish.transform(model, x, [*TENSORRT_PATTERNS, *ONNXRUNTIME_PATTERNS])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda _, x: torch.linalg.det(x),
            r"cannot export linalg_det.* in module '1': .*; write that module",
        ),
        (lambda _, x: x + torch.rand_like(x), r"rand_like.* in module '1'"),
        (lambda m, x: x + m.calls.add_(1), r"in module '1': it changes a buffer"),
        (lambda _, x: x if x.sum() > 0 else -x, r"torch.export cannot capture"),
    ],
)
def test_what_cannot_be_exported_is_named(function, message):
    layer = Function(function)
    layer.register_buffer("calls", torch.zeros(()))
    with pytest.raises(planish.UnsupportedError, match=message):
        planish.transform(nn.Sequential(nn.Linear(3, 3), layer), torch.randn(2, 3, 3))


def test_convnext_base_is_copied_and_saved_within_the_default_recursion_limit():
    blocks = [
        torchvision.models.convnext.CNBlockConfig(8, 8 if depth == 27 else None, depth) for depth in (27, 9)
    ]
    model = randomized(torchvision.models.ConvNeXt(blocks, 0.5))
    transformed = planish.transform(model, images(1)).model
    stream = io.BytesIO()
    torch.save(copy.deepcopy(transformed), stream)
    assert_same(torch.load(io.BytesIO(stream.getvalue()), weights_only=False)(images(2)), model(images(2)))


def test_tensors_cross_without_a_copy():
    from planish.pytorch.graph import to_core

    weights = torch.randn(64, 64)
    assert to_core(weights).bytes.ctypes.data == weights.data_ptr()


def test_ctrl_c_stops_the_engine():
    class Interrupting(planish.Pattern):
        expression, fused, checks = op("Relu", "x"), "Fused", 0

        def check(self, found):
            self.checks += 1
            if self.checks == 1:
                signal.raise_signal(signal.SIGINT)
            return False

    with pytest.raises(KeyboardInterrupt):
        planish.transform(small_resnet(), images(1), [Interrupting])


def test_the_package_imports_without_torch():
    script = "import sys; sys.modules['torch'] = None\n"
    script += "import planish; print(planish.onnx.check.__name__); planish.transform"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert run.stdout == "check\n"
    assert "needs PyTorch: pip install torch" in run.stderr


def test_the_manuals_examples_run(workspace):
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
    names = {}
    # The first needs the reader's own model and data.
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1:]), names)
    assert names["quantized"].FusedConvBNAct_0.weight_quant.quant_max == 31
    assert (workspace / "model.onnx").exists()
