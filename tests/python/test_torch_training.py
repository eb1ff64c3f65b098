"""Quantization-aware training, on the CPU and on CUDA."""

import copy
import io

import planish
import pytest
import torch
import torchvision
from planish import _core
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.pytorch.calibration import Observer
from planish.quantize import (
    QuantConfig,
    QuantStub,
    TensorQuantConfig,
    WeightFakeQuantize,
    freeze_batch_norm,
    freeze_scales,
    quantize,
)
from torch import nn
from torch_support import assert_same, images, loop_over, randomized, small_resnet, worst_steps_between


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    # TF32 would round the inputs of convolutions, which are compared to a step.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


def prepared(device="cpu", bits=8, learn_scale=False, recovery="none", patterns=None, model=None, **options):
    fused = planish.transform((model or small_resnet()).to(device), images(1).to(device), patterns).model
    config = TensorQuantConfig(n_bits=bits, learn_scale=learn_scale)
    return quantize(
        fused,
        config=QuantConfig(config, config, recovery=recovery),
        forward_loop=loop_over(images(16).to(device)),
        **options,
    )


def train(module, steps, device="cpu", autocast=None, seed=0):
    """Learns to tell which channel is brightest, in batches of several sizes. Returns the losses."""
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    module.train()
    losses = []
    for step in range(steps):
        labels = torch.arange(9 + step % 4) % 3
        x = images(len(labels), seed=seed + step) + nn.functional.one_hot(labels, 3)[..., None, None]
        with torch.autocast(device, autocast, enabled=autocast is not None):
            loss = nn.functional.cross_entropy(module(x.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def scales(module, kind=QuantStub | WeightFakeQuantize):
    return torch.cat(
        [part.scale.detach().flatten().cpu() for part in module.modules() if isinstance(part, kind)]
    )


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize("learn_scale", [False, True])
def test_an_ordinary_loop_trains_and_the_file_follows(device, learn_scale, autocast, tmp_path):
    module = prepared(device, 4, learn_scale, "auto", ONNXRUNTIME_PATTERNS)
    before = scales(module, QuantStub)
    losses = train(module, 40, device, autocast)
    assert losses[-1] < losses[0] / 4
    assert torch.equal(scales(module, QuantStub), before) != learn_scale
    assert (
        worst_steps_between(module, planish.export(module, tmp_path / "model.onnx"), images(4).to(device))
        <= 1
    )


@pytest.mark.parametrize("learn_scale", [False, True])
def test_gradients_pass_straight_through_where_nothing_clips(device, learn_scale):
    stub = QuantStub("x", _core.Encoding(0.5, 128, 120, 135), signed=True, learn_scale=learn_scale).to(device)
    x = torch.tensor([-9.0, -0.7, 0.2, 3.6, 9.0], device=device, requires_grad=True)
    y = stub(x)
    y.sum().backward()
    assert y.tolist() == [-4, -0.5, 0, 3.5, 3.5]
    assert x.grad.tolist() == [0, 1, 1, 1, 0]
    # Each clipped value moves with the scale, and each other by its rounding error.
    assert not learn_scale or stub.log_factor.grad.item() == pytest.approx(-4 + 0.2 - 0.2 - 0.1 + 3.5)


def test_training_rounds_the_weights_as_they_will_be_folded(device):
    """With the batch's statistics made the running ones, both modes must give the same."""
    stem = prepared(device, 3).FusedConvBNActMaxPool_0
    x = images(64).to(device)
    stem.bn.momentum = 1
    with torch.no_grad():
        stem.bn.weight[::2] *= -1
        stem.train()
        in_training = [stem(x) for _ in range(3)][-1]
        assert_same(stem.eval()(x), in_training, 1e-3)


@pytest.mark.parametrize("options", [{}, {"freeze_weights": True}, {"learn_scale": True}])
def test_a_batch_norm_that_starts_at_zero_gets_away_from_it(device, options):
    model = small_resnet()
    nn.init.zeros_(model[4].bn2.weight)
    module = prepared(device, model=model, **options)
    train(module, 3, device)
    block = module.FusedConvBNAddAct_0
    assert (block.bn.weight != 0).sum() > 8
    assert block.weight_quant.scale.median() > 1e-6


def test_half_precision_is_refused_at_export(tmp_path):
    with pytest.raises(planish.UnsupportedError, match=r"call its float\(\)"):
        planish.export(prepared().half(), tmp_path / "model.onnx")


def test_freezing_outlasts_train(device):
    module = prepared(device, learn_scale=True)
    train(module, 2, device)
    freeze_batch_norm(module)
    freeze_scales(module)
    stem = module.FusedConvBNActMaxPool_0
    before = scales(module), stem.bn.running_mean.clone(), stem.bn.weight.detach().clone()
    train(module, 2, device)
    assert torch.equal(scales(module), before[0])
    assert torch.equal(stem.bn.running_mean, before[1])
    assert not torch.equal(stem.bn.weight, before[2])


@pytest.mark.parametrize("freeze_weights", [False, True])
def test_weight_scales_follow_the_weights_unless_frozen(freeze_weights):
    module = prepared(freeze_weights=freeze_weights)
    before = scales(module, WeightFakeQuantize)
    train(module, 2)
    assert torch.equal(scales(module, WeightFakeQuantize), before) == freeze_weights


def test_copies_and_saved_forms_go_on_alike(device, tmp_path):
    options = {"device": device, "learn_scale": True, "patterns": ONNXRUNTIME_PATTERNS}
    module = prepared(**options)
    train(module, 3, device)
    freeze_batch_norm(module)
    stream = io.BytesIO()
    torch.save(module, stream)
    reloaded = prepared(**options)
    reloaded.load_state_dict(module.state_dict())
    copies = [copy.deepcopy(module), torch.load(io.BytesIO(stream.getvalue()), weights_only=False)]
    x, written = images(3).to(device), planish.export(module, tmp_path / "a.onnx").read_bytes()
    for other in [*copies, reloaded]:
        assert torch.equal(other.eval()(x), module.eval()(x))
        assert planish.export(other, tmp_path / "b.onnx").read_bytes() == written
    for other in copies:
        train(other, 1, device)
        assert not other.FusedConvBNAct_0.bn.training
    assert planish.export(module, tmp_path / "a.onnx").read_bytes() == written


@pytest.mark.parametrize("patterns", [None, ONNXRUNTIME_PATTERNS])
def test_the_module_that_calibrates_computes_the_same_in_both_modes(patterns):
    model = small_resnet()

    def loop(module):
        for training in (False, True, False):
            assert_same(module.train(training)(images(4)), model.train(training)(images(4)))

    quantize(
        planish.transform(model, images(1), patterns).model,
        config=QuantConfig(recovery="none"),
        forward_loop=loop,
    )


def test_counting_on_the_device_gives_the_same_scale(device):
    values = images(50).relu() - images(50, seed=1).relu() * 0.1
    fused = planish.transform(nn.Conv2d(3, 4, 1), values[:1], ONNXRUNTIME_PATTERNS).model
    job = planish.pytorch.quantization.start_job(
        fused.current_graph(), quantize(fused, values[:1]).record.options
    )
    here, there = Observer("x"), Observer("x")
    here(values)
    assert all(there.count_in_place(part.flatten().to(device)) for part in values.split(20))
    found, expected = (
        job.choose_scales({site.source: o.histogram for site in job.activation_sites}).activations["input"]
        for o in (there, here)
    )
    assert (found.scale, found.zero_point) == (expected.scale, expected.zero_point)


def train_one_rank(rank, folder, device):
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    module = torch.load(folder / "start.pt", weights_only=False)
    parallel = nn.parallel.DistributedDataParallel(module)
    train(parallel, 2, device, seed=10 * rank)
    freeze_scales(parallel)
    freeze_batch_norm(parallel)
    train(parallel, 2, device, seed=10 * rank)
    torch.save(module, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_train_one_model(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    module = prepared(device, learn_scale=True)
    torch.save(module, tmp_path / "start.pt")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path, device), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in range(2))
    assert torch.equal(scales(first), scales(second))
    assert torch.equal(first.FusedLinear_0.linear.weight, second.FusedLinear_0.linear.weight)
    assert not torch.equal(scales(first), scales(module))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet50", "convnext_tiny", "swin_t", "vit_b_32", "efficientnet_b0"])
def test_whole_networks_calibrate_and_train_on_cuda_in_half_precision(name, tmp_path):
    model, x = randomized(torchvision.models.get_model(name)).cuda(), images(8, 224).cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        fused = planish.transform(model, x[:1]).model
        assert_same(fused(x), model(x))
        module = quantize(fused, config=QuantConfig(recovery="none"), forward_loop=loop_over(x)).train()
        optimizer, scaler = torch.optim.SGD(module.parameters(), 1e-3), torch.amp.GradScaler(init_scale=64)
        before = next(module.parameters()).detach().clone()
        with torch.autocast("cuda", torch.float16):
            loss = nn.functional.cross_entropy(module(x), torch.arange(8).cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        assert not torch.equal(next(module.parameters()), before)
        assert worst_steps_between(module, planish.export(module, tmp_path / "model.onnx"), x[:2]) <= 1
