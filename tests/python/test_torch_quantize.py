"""`quantize` on modules, and the files that they export to."""

import copy
import dataclasses
import json

import numpy as np
import onnx
import planish
import pytest
import torch
import torchvision
from planish import _core
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.quantize import (
    ModulesToSkip,
    Precision,
    QuantConfig,
    QuantStub,
    TensorQuantConfig,
    WeightFakeQuantize,
    quantize,
)
from planish.tensorrt import TENSORRT_PATTERNS
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_support import (
    NO_RECOVERY,
    Function,
    assert_same,
    constants_of,
    images,
    loop_over,
    quantized_operands,
    randomized,
    run_file,
    small_resnet,
    worst_steps_between,
)

pytestmark = pytest.mark.usefixtures("workspace")
both_targets = pytest.mark.parametrize(
    "patterns", [TENSORRT_PATTERNS, ONNXRUNTIME_PATTERNS], ids=["tensorrt", "onnxruntime"]
)


def count(module, kind):
    return sum(isinstance(part, kind) for part in module.modules())


def quantized(model, patterns=None, config=NO_RECOVERY, samples=16, **options):
    return quantize(
        planish.transform(model, images(1), patterns).model,
        config=config,
        forward_loop=loop_over(images(samples)),
        **options,
    )


def error(found, expected):
    return float((found - expected).detach().norm() / (expected - expected.mean(0)).detach().norm())


@pytest.fixture(scope="module")
def resnet18():
    model = randomized(torchvision.models.resnet18())
    return model, planish.transform(model, patterns=TENSORRT_PATTERNS)


def calibrate_on_noise(module):
    module.eval()
    for seed in range(8):
        module(images(1, 224, seed))


def test_from_a_stock_model_to_a_file_and_on_to_training(resnet18):
    model, result = resnet18
    x = images(1, 224, seed=99)
    assert "FusedConvBNActMaxPool" in result.model.print_readable(print_output=False)
    assert "conv1, bn1, relu, maxpool" in "\n".join(str(match) for match in result.matches)
    module = quantize(result.model, (x,), forward_loop=calibrate_on_noise).eval()
    torch.onnx.export(module, (x,), "model.onnx", dynamo=False)
    assert quantized_operands(onnx.load("model.onnx")) == [(True, True)] * 21
    assert_same(run_file("model.onnx", x, optimize=False), [model(x)], 0.03)
    module.train()(images(2, 64)).sum().backward()
    assert module.FusedConvBNActMaxPool_0.conv.weight.grad.abs().sum() > 0


def test_a_layer_from_the_fused_graph_stays_in_float(resnet18):
    model, result = resnet18
    stem = result.model.FusedConvBNActMaxPool_0.conv
    config = QuantConfig(skip=ModulesToSkip(stub={stem}, weight={stem}))
    module = quantize(result.model, (images(1, 224),), config=config, forward_loop=loop_over(images(2, 224)))
    assert (
        quantized_operands(onnx.load(planish.export(module, "model.onnx")))
        == [(False, False)] + [(True, True)] * 20
    )
    with pytest.raises(planish.UsageError, match="take the module from the fused graph"):
        quantize(
            result.model, (images(1, 224),), config=QuantConfig(skip=ModulesToSkip(weight={model.conv1}))
        )


@both_targets
def test_inputs_and_weights_are_skipped_apart_and_by_class(patterns):
    fused = planish.transform(small_resnet(16), images(1), patterns).model
    skip = ModulesToSkip(stub={nn.Linear}, weight={fused.FusedConvBNActMaxPool_0})
    module = quantize(fused, images(16), QuantConfig(skip=skip))
    assert count(module, WeightFakeQuantize) == 3
    file = planish.export(module, "model.onnx")
    operands = quantized_operands(onnx.load(file))
    assert [weights for _, weights in operands] == [False, True, True, True]
    assert [inputs for inputs, _ in operands[1:]] == [True, True, False]
    assert worst_steps_between(module, file, images(2)) <= 1


def test_tensorrt_gets_inputs_weights_skip_connections_and_no_depthwise_layers():
    model = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1, groups=3), *small_resnet(16))
    file = onnx.load(planish.export(quantized(model), "model.onnx"))
    assert quantized_operands(file) == [(False, False)] + [(True, True)] * 4
    makers = {node.output[0]: node.op_type for node in file.graph.node}
    reads = {node.op_type: sorted(makers.get(name, "") for name in node.input) for node in file.graph.node}
    assert reads["Add"] == ["Conv", "DequantizeLinear"]
    assert reads["GlobalAveragePool"] == ["DequantizeLinear"]
    assert reads["MaxPool"] == ["Relu"]
    assert "BatchNormalization" not in reads
    assert planish.onnx.check("model.onnx", target="tensorrt")["findings"] == []


CONFIGS = {
    "4 bits": (TensorQuantConfig(Precision.INT4), TensorQuantConfig(n_bits=4)),
    "per tensor": (TensorQuantConfig(symmetric=True), TensorQuantConfig(per_channel=False)),
}


@both_targets
@pytest.mark.parametrize("recovery", ["none", "auto"])
@pytest.mark.parametrize("name", CONFIGS)
def test_other_widths_and_granularities_export_as_they_compute(name, recovery, patterns):
    model = randomized(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Hardswish(), *small_resnet()))
    module = quantized(model, patterns, QuantConfig(*CONFIGS[name], recovery=recovery))
    assert worst_steps_between(module, planish.export(module, "model.onnx"), images(2, seed=4)) <= 1
    stem = module.FusedConvBNActMaxPool_0
    codes = (stem.weight_quant(stem.conv.weight * 100) / stem.weight_quant.scale.reshape(-1, 1, 1, 1)).round()
    assert codes.abs().max() == (7 if name == "4 bits" else 127 if patterns is TENSORRT_PATTERNS else 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": TensorQuantConfig(symmetric=False)}, "tensorrt has no zero points"),
        ({"weight": TensorQuantConfig(n_bits=16)}, "n_bits must be from 2 to 8, not 16"),
        ({"activation": TensorQuantConfig(per_channel=True)}, "per_channel is for weights only"),
        ({"method": "best"}, "not one of: minmax"),
        ({"skip": ModulesToSkip(smooth={nn.LayerNorm})}, "the class LayerNorm, which matches nothing"),
    ],
)
def test_a_config_that_cannot_hold_is_a_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        quantized(small_resnet(), config=QuantConfig(**options))


def test_faults_of_calibration_are_named():
    fused = planish.transform(small_resnet(), images(1)).model
    with pytest.raises(planish.UsageError, match="never called the model"):
        quantize(fused, forward_loop=lambda _: fused(images(1)))
    with pytest.raises(planish.Error, match="'input' holds NaN or infinity"):
        quantize(fused, images(1) / 0)
    with pytest.raises(planish.Error, match="only float32 is quantized"):
        quantize(copy.deepcopy(fused).double(), images(1).double())
    with pytest.raises(planish.UsageError, match="quantized already"):
        quantize(quantize(fused, images(1)), images(1))


@pytest.mark.parametrize(
    "encoding", [(1.0, 1, 0, 255), (0.3, 128, 0, 255), (0.7, 128, 120, 135), (1e-3, 255, 0, 255)]
)
def test_python_rounds_as_the_core_does(encoding):
    encoding = _core.Encoding(*encoding)
    values = torch.cat(
        [torch.arange(-600, 600) / 2 * encoding.scale, torch.randn(500) * 100 * encoding.scale]
    )
    for signed in (False, True):
        codes = (
            QuantStub("x", encoding, signed, learn_scale=False)(values) / encoding.scale + encoding.zero_point
        )
        assert codes.round().tolist() == [encoding.code(value) for value in values.tolist()]


def test_scales_do_not_depend_on_batching_and_are_those_of_the_onnx_commands():
    model, samples = small_resnet(), images(12)
    fused = planish.transform(model, images(1), ONNXRUNTIME_PATTERNS).model
    modules = [
        quantize(fused, config=NO_RECOVERY, forward_loop=loop_over(*samples.split(size))) for size in (12, 5)
    ]
    scales = [
        {stub.tensor: float(stub.scale) for stub in m.modules() if isinstance(stub, QuantStub)}
        for m in modules
    ]
    assert scales[0] == pytest.approx(scales[1], rel=1e-5)
    np.save("samples.npy", samples.numpy())
    planish.onnx.quantize(
        planish.export(model, "float.onnx", images(1)), "int8.onnx", calib="samples.npy", recovery="none"
    )
    written = constants_of(onnx.load("int8.onnx"))
    assert scales[0] == pytest.approx({name: float(written[f"{name}/scale"]) for name in scales[0]}, rel=1e-5)


def uneven_model():
    """Channels of very different sizes, behind each kind of layer that recovery rescales."""

    def forward(m, x):
        x = m.third(torch.nn.functional.silu(m.bn2(m.second(m.bn1(m.first(x)).relu()))))
        tokens = m.drop(m.norm(x.flatten(2).transpose(1, 2)))
        return m.tied(m.tied(m.down(m.drop(torch.nn.functional.gelu(m.up(tokens))))))

    convolutions = {
        "first": nn.Conv2d(3, 16, 3, 2, bias=False),
        "second": nn.Conv2d(16, 16, 3),
        "third": nn.Conv2d(16, 16, 1, bias=False),
    }
    linears = {"up": nn.Linear(16, 32), "down": nn.Linear(32, 16), "tied": nn.Linear(16, 16)}
    model = randomized(
        Function(
            forward,
            **convolutions,
            **linears,
            bn1=nn.BatchNorm2d(16),
            bn2=nn.BatchNorm2d(16),
            norm=nn.LayerNorm(16),
            drop=nn.Dropout(0.1),
        )
    )
    with torch.no_grad():
        for maker, reader in [
            (model.bn1, model.second),
            (model.bn2, model.third),
            (model.norm, model.up),
            (model.up, model.down),
        ]:
            maker.weight[0] *= 60
            reader.weight[:, 0] /= 60
    return model


@both_targets
def test_recovery_lowers_the_error_and_leaves_a_module_that_trains_and_exports(patterns):
    model, x = uneven_model(), images(32, seed=7)
    plain, recovered = (
        quantized(model, patterns, QuantConfig(recovery=recovery), 64) for recovery in ("none", "auto")
    )
    assert error(recovered(x), model(x)) < error(plain(x), model(x)) / 3
    assert worst_steps_between(recovered, planish.export(recovered, "model.onnx"), x) <= 1
    # The batch's statistics only give the same if the running ones were kept true to their layers.
    for module in [*model.modules(), *recovered.modules()]:
        module.training = isinstance(module, nn.BatchNorm2d)
    assert error(recovered(x), model(x)) < 0.25


def test_smoothing_can_be_skipped():
    fused = planish.transform(uneven_model(), images(1)).model
    config = QuantConfig(recovery="smooth")
    smoothed, skipped = (
        quantize(fused, images(16), c)
        for c in (config, dataclasses.replace(config, skip=ModulesToSkip(smooth={nn.LayerNorm})))
    )
    assert not torch.equal(smoothed.FusedLayerNorm_0.norm.weight, fused.FusedLayerNorm_0.norm.weight)
    assert torch.equal(skipped.FusedLayerNorm_0.norm.weight, fused.FusedLayerNorm_0.norm.weight)


def mixed_model():
    def forward(m, x):
        return m.head(m.mix(m.up(m.bn(m.conv(x)).relu()).flatten(2)).mean(1))

    return randomized(
        Function(
            forward,
            conv=nn.Conv2d(3, 8, 3, 2),
            bn=nn.BatchNorm2d(8),
            up=nn.ConvTranspose2d(8, 4, 2),
            mix=nn.Linear(64, 12),
            head=nn.Linear(12, 5),
        )
    )


EXPORTERS = {
    "planish": lambda module, x: planish.export(module, "model.onnx"),
    "wrapped": lambda module, x: planish.export(nn.Sequential(module), "model.onnx", x),
    "tracing": lambda module, x: torch.onnx.export(
        module,
        (x,),
        "model.onnx",
        dynamo=False,
        opset_version=20,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}},
    ),
    "dynamo": lambda module, x: torch.onnx.export(
        module, (x,), "model.onnx", dynamo=True, dynamic_shapes=({0: "batch"},), verbose=False
    ),
}


@both_targets
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_trained_scales_export_as_a_pair_for_each_weight(exporter, patterns):
    learned = TensorQuantConfig(learn_scale=True)
    module = quantized(mixed_model(), patterns, QuantConfig(learned, learned, recovery="none"))
    calibrated = module.QuantStub_0.scale.item()
    module.train()(images(4)).square().sum().backward()
    torch.optim.Adam(module.parameters(), 0.01).step()
    assert module.QuantStub_0.scale.item() != calibrated
    EXPORTERS[exporter](module.eval(), images(2))

    file = onnx.load("model.onnx")
    onnx.checker.check_model(file, full_check=True)
    # ONNX Runtime has no integer kernel for a ConvTranspose.
    assert [weights for _, weights in quantized_operands(file)] == [
        True,
        patterns is TENSORRT_PATTERNS,
        True,
        True,
    ]
    constants = constants_of(file)
    written = [constants[node.input[1]] for node in file.graph.node if node.op_type == "DequantizeLinear"]
    for quantizer in module.modules():
        if isinstance(quantizer, QuantStub | WeightFakeQuantize):
            scale = quantizer.scale.detach().numpy()
            assert any(own.shape == scale.shape and np.allclose(own, scale, rtol=1e-6) for own in written)
    assert_same(
        run_file("model.onnx", images(3, seed=2), optimize=patterns is ONNXRUNTIME_PATTERNS),
        [module(images(3, seed=2))],
        0.02,
    )


def test_export_takes_names_and_axes():
    module = quantize(planish.transform(small_resnet()).model, images(2))

    def input_shape(**options):
        port = onnx.load(planish.export(module, "model.onnx", **options)).graph.input[0]
        return [port.name, *(dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim)]

    assert input_shape() == ["input", "batch", 3, "input_2", "input_3"]
    assert input_shape(example_inputs=images(4)) == ["input", "batch", 3, 16, 16]
    assert input_shape(example_inputs=images(4), dynamic_axes={}) == ["input", 4, 3, 16, 16]
    assert input_shape(
        example_inputs=images(4),
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {3: "width"}, "y": [0]},
    ) == ["x", 4, 3, 16, "width"]
    with pytest.raises(planish.UsageError, match="axis 1 of 'input' was fixed at 3"):
        input_shape(dynamic_axes={"input": [1]})


def test_an_edited_module_is_quantized_and_exported_as_it_is_now():
    fused = planish.transform(small_resnet(), images(1)).model
    fused.FusedLinear_0.linear, fused.FusedConvBNAct_0.act = nn.Linear(16, 3), nn.Tanh()
    assert_same(run_file(planish.export(fused, "model.onnx"), images(2)), [fused(images(2))])
    module = quantize(fused, images(4), QuantConfig(skip=ModulesToSkip(weight={fused.FusedLinear_0.linear})))
    assert count(module, WeightFakeQuantize) == 3
    assert_same(module(images(2)), fused(images(2)), 0.05)


def test_an_onnx_file_becomes_a_module_that_trains():
    model = mixed_model()
    torch.onnx.export(
        model,
        (images(1),),
        "float.onnx",
        dynamo=False,
        opset_version=13,
        do_constant_folding=False,
        input_names=["in put"],
        dynamic_axes={"in put": [0]},
    )
    module = planish.transform("float.onnx").model
    assert_same(module(images(3)), model(images(3)))
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == sum(
        p.numel() for p in model.parameters()
    )
    assert type(module.FusedLinear_0.linear) is nn.Linear
    module = quantize(module, images(16))
    assert worst_steps_between(module, planish.export(module, "int8.onnx"), images(2)) <= 1
    assert onnx.load("int8.onnx").graph.input[0].name == "in put"
    with pytest.raises(planish.UnsupportedError, match="quantized already"):
        planish.transform("int8.onnx")


def test_deploy_takes_a_module_and_data_loaders(workspace):
    model, samples = small_resnet(), images(200) + images(200, 1, seed=1) * 3
    with torch.no_grad():
        model[-1].bias -= model(samples).mean(0)
        labels = model(samples).argmax(1)
    calib, held_out = (
        DataLoader(TensorDataset(samples[part], labels[part]), 16) for part in (slice(150), slice(150, None))
    )
    report = planish.deploy(model, "out", calib=calib, eval=held_out, max_drop=5)
    assert report["evaluation"]["samples"] == 50
    assert report["evaluation"]["reference"]["top1"] == 100
    assert json.loads((workspace / "out/report.json").read_text())["command"].startswith(
        "planish.deploy(Sequential, 'out', calib=DataLoader"
    )
    assert (run_file("out/model.onnx", samples)[0].argmax(1) == labels).float().mean() > 0.9
