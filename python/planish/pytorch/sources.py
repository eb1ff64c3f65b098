"""The forms in which a model may come: an eager module, a traced one, or an exported one."""

import copy
from typing import Any

import torch
from torch import fx, nn

from .._core import UsageError
from .calling import Examples, parameter_names
from .modules import RaisedModule

HOW_TO_PASS = "pass them, as in transform(model, (torch.randn(1, 3, 224, 224),))"
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def reads_training(module: nn.Module) -> bool:
    """Whether a module's own code looks at its mode."""
    classes = [kind for kind in type(module).__mro__ if kind not in (*fx.GraphModule.__mro__, RaisedModule)]
    methods = [
        method for kind in classes for name, method in vars(kind).items() if name not in ("train", "__init__")
    ]
    return any("training" in getattr(getattr(method, "__code__", None), "co_names", ()) for method in methods)


def may_be_noise(module: nn.Module) -> bool:
    """Whether it could be dropout or stochastic depth: it has no state, and looks at its mode."""
    return not [*module.children()] and not module.state_dict() and reads_training(module)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return may_be_noise(m) or super().is_leaf_module(m, module_qualified_name)


def _traced(model: nn.Module, training: bool) -> fx.Graph:
    modes = {part: part.training for part in model.modules()}
    try:
        return _Tracer().trace(model.train(training))
    finally:
        for part, mode in modes.items():
            part.training = mode


def symbolic_trace(model: nn.Module) -> fx.GraphModule:
    """Like `torch.fx.symbolic_trace` in eval mode, but dropout and stochastic depth follow the mode."""
    traced = fx.GraphModule(model, _traced(model, False), type(model).__name__)
    calls = [
        graph.find_nodes(op="call_function", target=nn.functional.dropout)
        for graph in (traced.graph, _traced(model, True))
    ]
    for node, in_training in zip(*calls, strict=True) if len(calls[0]) == len(calls[1]) else ():
        if in_training.kwargs["training"] and not node.kwargs["training"]:
            node.op, node.target = "call_module", f"functional_{node.name}"
            traced.add_module(node.target, nn.Dropout(node.kwargs["p"]).train(model.training))
            node.kwargs = {}
    traced.recompile()
    return traced


class Replayed(nn.Module):
    """Runs an exported graph without its checks on sizes, so that the batch may turn out to be free."""

    def __init__(self, exported: fx.GraphModule) -> None:
        super().__init__()
        graph = fx.Graph()
        copies: dict[fx.Node, Any] = {}
        for node in exported.graph.nodes:
            if node.op != "call_module" or node.target != "_guards_fn":
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {key: node.meta[key] for key in ["nn_module_stack"] if key in node.meta}
        self.program = copy.deepcopy(fx.GraphModule(exported, graph))
        self.out_spec: Any = exported._out_spec

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        # The interpreter hands each node's module path on.
        with fx.traceback.preserve_node_meta():
            results = fx.Interpreter(self.program).run(*leaves)
        return torch.utils._pytree.tree_unflatten(results, self.out_spec)


def as_module(model: Any) -> nn.Module:
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("a TorchScript module cannot be captured; pass the module that it was made from")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return as_module(model.module)
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be an nn.Module or an ExportedProgram, not a {type(model).__name__}")
    # What torch.compile wraps.
    return getattr(model, "_orig_mod", model)


def private_copy(module: nn.Module) -> nn.Module:
    if isinstance(module, fx.GraphModule) and getattr(module, "_out_spec", None):
        return Replayed(module)
    # The old weight_norm and pruning keep a computed tensor as an attribute, which refuses to be copied.
    computed = [
        v for m in module.modules() for v in vars(m).values() if isinstance(v, torch.Tensor) and not v.is_leaf
    ]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in [*module.parameters(), *module.buffers()]), torch.device("cpu"))


def _noise(shape: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    sizes = [size if isinstance(size, int) else size.node.hint for size in shape]
    values = torch.randn(sizes, generator=torch.Generator().manual_seed(0))
    return (values * dtype.is_floating_point).to(device, dtype)


def carried_examples(module: nn.Module) -> tuple[Examples, dict[str, list[int]]] | None:
    """Inputs in the shapes that ShapeProp or an export left on a module, and their free axes."""
    device = device_of(module)
    if isinstance(module, RaisedModule):
        dtypes = [parameter.dtype for parameter in module.parameters()]
        # The module may have been converted, as by half().
        tensors = [
            x.to(dtypes[0]) if x.is_floating_point() and x.dtype not in (dtypes or [x.dtype]) else x
            for x in module.inputs.noise(device)
        ]
        arguments = module.inputs.call(lambda *args, **kwargs: kwargs or args, tensors)
        return arguments, {
            p.name: [a for a, size in enumerate(p.shape) if isinstance(size, str)]
            for p in module.inputs.ports
        }
    if not isinstance(module, fx.GraphModule):
        return None
    placeholders = module.graph.find_nodes(op="placeholder")
    known = [node.meta.get("val", node.meta.get("tensor_meta")) for node in placeholders]
    if not any(hasattr(meta, "shape") for meta in known):
        return None
    leaves = [_noise(meta.shape, meta.dtype, device) if hasattr(meta, "shape") else meta for meta in known]
    free = {
        node.name: [axis for axis, size in enumerate(meta.shape) if not isinstance(size, int)]
        for node, meta in zip(placeholders, known, strict=True)
        if hasattr(meta, "shape") and node.name in parameter_names(module)
    }
    if not (spec := getattr(module, "_in_spec", None)):
        return leaves, free
    args, kwargs = torch.utils._pytree.tree_unflatten(leaves, spec)
    return (dict(zip(parameter_names(module), args, strict=False)) | kwargs if kwargs else args), free


def guessed_image(module: nn.Module) -> torch.Tensor:
    """An input for a module whose first layer is a convolution."""
    first = next(
        (
            layer
            for layer in module.modules()
            if [*layer.parameters(recurse=False)] and not [*layer.children()]
        ),
        None,
    )
    if not isinstance(first, _CONVOLUTIONS):
        raise UsageError(
            "the model neither carries its input shapes nor starts with a convolution, so it needs example "
            f"inputs: {HOW_TO_PASS}"
        )
    extents = getattr(module, "pretrained_cfg", {}).get("input_size", [0])[1:] or [224] * len(
        first.kernel_size
    )
    return _noise([1, first.in_channels, *extents], first.weight.dtype, first.weight.device)
