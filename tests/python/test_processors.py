"""Quantized files on the real kernels of other processors, under QEMU. `make test-processors` runs these."""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command_support import INTEGER_KERNELS, build, parameters, planish, quantize, run

pytestmark = pytest.mark.processors

TOOLS = Path(__file__).parents[2] / "build/processors"
X86 = ["sse4.2", "avx2"]
ARM = ["armv8.0", "armv8.2-dotprod", "arm-i8mm"]
CPUS = dict(zip(X86 + ARM, ["Nehalem", "Haswell", "cortex-a53", "neoverse-n1", "max"], strict=True))

# The runtime picks among its kernels by these sizes: input channels, output channels, kernel, groups.
DENSE = [(16, 16, 3, 1), (64, 32, 1, 1), (3, 8, 3, 1), (20, 10, 3, 1), (32, 32, 3, 2), (8, 16, 3, 8)]
DEPTHWISE = [(channels, channels, size, channels) for channels in (32, 24, 3, 1) for size in (3, 5, 7)]
PRODUCTS = ["Gemm<transB = 1>", "MatMul"]
LAYERS = [*DENSE, *DEPTHWISE, *PRODUCTS]


def worst_case_model():
    """Every layer side by side. A channel's weights are all 1 or all -1, which gives the largest sums."""
    ports, nodes, weights = [], [], {}
    for index, layer in enumerate(LAYERS):
        if layer in PRODUCTS:
            shape = (16, 64)
            nodes.append(f"in{index} = Reshape(x, rows)  out{index} = {layer}(in{index}, W{index})")
        else:
            inputs, outputs, size, groups = layer
            shape = (outputs, inputs // groups, size, size)
            nodes.append(f"""end{index} = Constant<value_ints = [1, {inputs}]>()
                in{index} = Slice(x, start, end{index})
                out{index} = Conv<group = {groups}>(in{index}, W{index})""")
        signs = np.ones(shape) * np.resize([1, -1], shape[0]).reshape(-1, *[1] * (len(shape) - 1))
        weights[f"W{index}"] = signs.T if layer == "MatMul" else signs
        ports.append(f"float{list(weights[f'W{index}'].shape)} W{index}")
        nodes.append(f"flat{index} = Reshape(out{index}, flat)")
    text = f"""g (float[1,64,9,9] x, {", ".join(ports)}) => (float[?] y)
        <int64[2] start = {{0, 0}}, int64[2] rows = {{81, 64}}, int64[1] flat = {{-1}}> {{
        {" ".join(nodes)}
        y = Concat<axis = 0>({", ".join(f"flat{index}" for index in range(len(LAYERS)))}) }}"""
    return build(text, **weights)


def layer_sizes():
    return [81 * 16 if layer in PRODUCTS else layer[1] * (10 - layer[2]) ** 2 for layer in LAYERS]


# The largest code everywhere, and beside it the smallest, which signed activations make the largest in size.
FEEDS = [np.ones((1, 64, 9, 9), np.float32), np.zeros((1, 64, 9, 9), np.float32)]


def emulated(cpu):
    if cpu in ARM:
        emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
        runner, package = TOOLS / "run_model-aarch64", TOOLS / "aarch64/onnxruntime"
    else:
        emulator = ["qemu-x86_64"]
        runner, package = TOOLS / "run_model-x86_64", Path(onnxruntime.__file__).parent
    return [*emulator, "-cpu", CPUS[cpu], runner, next(package.glob("capi/libonnxruntime.so.*"))]


def wrong_layers(cpu, processor):
    """Those that are more than a step from float, on the file for `processor`."""
    quantize(worst_case_model(), "--processor", processor, "--method", "minmax", x=np.vstack(FEEDS))
    reaches = [
        np.abs(found[0]).max()
        for name, found in parameters("int8.onnx", "DequantizeLinear").items()
        if name.endswith("/weight")
    ]
    assert reaches.count(127) == len(DEPTHWISE if processor == "any" else LAYERS)

    wrong = set()
    for x in FEEDS:
        command = [*emulated(cpu), "int8.onnx", "optimized.onnx"]
        result = subprocess.run(command, input=x.tobytes(), capture_output=True, timeout=300)
        assert result.returncode == 0, result.stderr.decode()
        executed = Counter(node.op_type for node in onnx.load("optimized.onnx").graph.node)
        assert sum(executed[op] for op in INTEGER_KERNELS) == len(LAYERS)

        ends = np.cumsum(layer_sizes())[:-1]
        errors = np.split(np.frombuffer(result.stdout, np.float32) - run("model.onnx", x=x), ends)
        largest = np.split(run("model.onnx", x=FEEDS[0]), ends)
        for layer, error, values in zip(LAYERS, errors, largest, strict=True):
            if np.abs(error).max() > np.abs(values).max() / 127:
                wrong.add(layer)
    return wrong


@pytest.mark.parametrize("cpu", CPUS)
def test_the_default_file_is_right_everywhere(workspace, cpu):
    assert wrong_layers(cpu, "any") == set()


@pytest.mark.parametrize("cpu", ARM)
def test_the_file_for_arm_is_right_on_arm(workspace, cpu):
    assert wrong_layers(cpu, "arm") == set()


def test_the_file_for_vnni_saturates_without_it_except_in_depthwise_layers(workspace):
    assert wrong_layers("avx2", "x86-vnni") == {*DENSE, *PRODUCTS}

    arguments = ["eval", "int8.onnx", "--data", "samples.npz", "--reference", "model.onnx"]
    refused = planish(*arguments, prefix=["qemu-x86_64", "-cpu", CPUS["avx2"]], status=1)
    assert "would saturate on this one" in refused.stderr
