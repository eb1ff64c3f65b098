"""Models and comparisons for the tests of the PyTorch front end."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from planish.quantize import QuantConfig, QuantStub
from torch import nn
from torch.utils import _pytree as pytree

NO_RECOVERY = QuantConfig(recovery="none")


class Function(nn.Module):
    """`function(self, *inputs)` as a module with the given children and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1, self.bn1 = (
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )
        self.conv2, self.bn2 = (
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + x).relu()


def small_resnet(classes=10):
    stem = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    return randomized(
        nn.Sequential(*stem, Block(16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes))
    )


def images(count, size=16, seed=0):
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(seed))


def loop_over(*batches):
    return lambda module: [module(batch) for batch in batches]


@torch.no_grad()
def randomized(model):
    """In eval mode, with no parameter or statistic left at a value that would hide an error."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if name.endswith("running_var"):
            tensor.uniform_(0.7, 1.4, generator=generator)
        elif not isinstance(tensor, nn.Parameter) and not name.endswith("running_mean"):
            continue
        elif tensor.squeeze().dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1, generator=generator)
        else:
            tensor.uniform_(0.5, 1.1, generator=generator)
    return model.eval()


def assert_same(found, expected, share=1e-4):
    """The same structure, and values within `share` of each output's range."""
    assert pytree.tree_structure(found) == pytree.tree_structure(expected)
    for ours, theirs in zip(pytree.tree_leaves(found), pytree.tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        finite = theirs.detach()[theirs.isfinite()].double()
        reach = (
            max(float(finite.max() - finite.min()), float(finite.abs().max()) / 10) if finite.numel() else 0
        )
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=share * reach if theirs.is_floating_point() else 0
        )


def gradients(model, inputs):
    """The outputs in training mode, and each parameter with its gradient."""
    model.train().zero_grad()
    torch.manual_seed(5)
    outputs = [
        leaf
        for leaf in pytree.tree_leaves(model(*(x.clone() for x in inputs)))
        if isinstance(leaf, torch.Tensor)
    ]
    generator = torch.Generator().manual_seed(2)
    weighted = [
        (y * torch.randn(y.shape, generator=generator).to(y)).nan_to_num().sum()
        for y in outputs
        if y.requires_grad
    ]
    sum(weighted).backward()
    return outputs, [(p, p.grad) for p in model.parameters() if p.grad is not None]


def assert_trains_alike(found, expected, inputs, share=1e-3):
    """Parameters have other names in a fused module, so they are paired by their values."""
    (our_outputs, ours), (their_outputs, theirs) = gradients(found, inputs), gradients(expected, inputs)
    assert_same(our_outputs[:1], their_outputs[:1], share)
    by_value = {(p.shape, tuple(p.flatten()[:8].tolist())): gradient for p, gradient in ours}
    assert len(by_value) == len(ours) == len(theirs) > 0
    # A bias before a BatchNorm has a gradient of zero, and rounding noise.
    floor = 1e-3 * torch.stack([gradient.abs().max() for _, gradient in theirs]).median()
    for parameter, gradient in theirs:
        error = (by_value[parameter.shape, tuple(parameter.flatten()[:8].tolist())] - gradient).norm()
        assert error <= share * gradient.norm() + floor * gradient.numel() ** 0.5


def run_file(model, *inputs, optimize=True):
    """TensorRT's weights would saturate integer kernels on x86 without VNNI, so run its files as written."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x.detach().cpu().numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(np.asarray(result)) for result in session.run(None, feed)]


def constants_of(model):
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant":
            found[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found


def quantized_operands(model):
    """For each Conv and matrix product, in order: whether its input and its weights come from a DQ."""
    makers = {output: node.op_type for node in model.graph.node for output in node.output}
    layers = [
        node for node in model.graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    ]
    return [tuple(makers.get(name) == "DequantizeLinear" for name in node.input[:2]) for node in layers]


def worst_steps_between(module, file, x):
    """How far any group of the file is from PyTorch's, in steps, when both get PyTorch's input."""
    calls = {}

    def keep(stub, _inputs, rounded):
        found = (rounded / stub.scale).round() + stub.zero_point
        calls.setdefault(f"{stub.tensor}/dequantize", []).append(found.to(stub.zero_point.dtype).cpu())

    hooks = [stub.register_forward_hook(keep) for stub in module.modules() if isinstance(stub, QuantStub)]
    with torch.no_grad():
        last = pytree.tree_leaves(module.eval()(x))[0].cpu()
    for hook in hooks:
        hook.remove()

    model = onnx.load(file)
    forced = [node for node in model.graph.node if node.name in calls]
    assert len(forced) == len(calls) > 0
    outputs = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in forced)
    codes = {}
    for node, free in zip(forced, run_file(model, x, optimize=False)[outputs:], strict=True):
        # A Concat's stub rounds some of its parts too, and those come first.
        codes[node.name] = next(call for call in calls[node.name] if call.shape == free.shape)
        dtype = onnx.helper.np_dtype_to_tensor_dtype(codes[node.name].numpy().dtype)
        node.input[0] += "/given"
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(node.input[0], dtype, codes[node.name].shape)
        )
    given = [codes[node.name] for node in forced]
    results = run_file(model, x, *given, optimize=given[0].dtype == torch.uint8)
    steps = [
        (found.int() - codes[node.name].int()).abs().max()
        for node, found in zip(forced, results[outputs:], strict=True)
    ]
    # A float output has no step of its own, so it gets that of 8 bits.
    return float(max(*steps, (results[0] - last).abs().max() / (last.max() - last.min()) * 255 - 1e-3))
