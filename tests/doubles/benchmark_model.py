"""Stands for LiteRT's benchmark_model on a phone. Real LiteRT loads the file; the times are made up.

An operator takes 1 ms on floats and 0.25 ms on integers. The GPU delegate takes all but a SOFTMAX, and NNAPI
nothing. With DOUBLE_HANG it never ends, and with DOUBLE_OLD it prints no median.
"""

import json
import os
import sys
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

FLAGS = {"graph", "num_runs", "min_secs", "max_secs", "warmup_runs", "warmup_min_secs", "num_threads"}
FLAGS |= {"use_xnnpack", "use_gpu", "use_nnapi", "enable_op_profiling", "run_delay"}
FLAGS |= {"input_layer", "input_layer_shape", "input_layer_value_range"}
PRODUCTS = {
    "CONV_2D": "Convolution",
    "DEPTHWISE_CONV_2D": "Convolution",
    "FULLY_CONNECTED": "Fully Connected",
}


def kernels(interpreter, flags):
    """The type, the milliseconds and the name of each."""
    tensors = interpreter.get_tensor_details()
    every = interpreter._get_ops_details()
    rows, left = [], []
    for op in every:
        kind, result = op["op_name"], tensors[op["outputs"][0]]["name"]
        is_integer = tensors[op["inputs"][1 if kind in PRODUCTS else 0]]["dtype"].__name__ == "int8"
        ms = 0.01 if kind not in PRODUCTS else 0.25 if is_integer else 1
        if flags.get("use_xnnpack") == "false" or (kind == "SOFTMAX" and "use_gpu" in flags):
            left.append((kind, ms, f"[{result}]:{op['index']}"))
        elif kind in PRODUCTS:
            name = f"{PRODUCTS[kind]} (NHWC, {'QC8' if is_integer else 'F32'}) GEMM"
            rows.append((name, ms, f"Delegate/{name}:{len(rows)}"))
    if "use_gpu" in flags:
        share = "partially executed by the delegate w/ 1 delegate kernels" if left else "completely executed"
        print(f"INFO: Explicitly applied GPU delegate, and the model graph will be {share}.")
        rows = [("TfLiteGpuDelegateV2", sum(ms for _, ms, _ in rows) / 2, f"[out]:{len(every)}")]
    if "use_nnapi" in flags:
        print("INFO: Though NNAPI delegate is explicitly applied, the model graph will not be executed.")
    return rows + left


def main(program, *words):
    with Path(os.environ["DOUBLE_LOG"]).open("a") as log:
        print(json.dumps(words), file=log)
    flags = dict(word.removeprefix("--").split("=", 1) for word in words)
    if unknown := flags.keys() - FLAGS:
        sys.exit(f"ERROR: Unconsumed cmdline flags: --{min(unknown)}\nERROR: Benchmarking failed.")
    if os.environ.get("DOUBLE_HANG"):
        time.sleep(60)
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(flags["graph"], experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    rows = kernels(interpreter, flags)
    us = round(1000 * sum(ms for _, ms, _ in rows))
    tail = "" if os.environ.get("DOUBLE_OLD") else f" p5={us - 2} median={us - 1} p95={us + 2}"
    print(f"INFO: count=1 curr={2 * us}\n")
    print(
        f"INFO: count={flags['num_runs']} first={us} curr={us} min={us - 3} max={us + 3} avg={us} std=1{tail}"
    )
    print(
        f"INFO: Inference timings in us: Init: 1500, First inference: {2 * us}, Warmup (avg): {2 * us}, "
        f"Inference (avg): {us}\n"
        "INFO: Memory footprint delta from the start of the tool (MB): init=1 overall=2"
    )
    if flags.get("enable_op_profiling") == "true":
        print("INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n===== Run Order =====")
        print("\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]")
        for kind, ms, name in rows:
            print(f"\t{kind:>40}\t{ms:9.3f}\t{ms:9.3f}\t0%\t0%\t0.000\t1\t{name}")
        print("\n===== Top by Computation Time =====")


main(*sys.argv[1:])
