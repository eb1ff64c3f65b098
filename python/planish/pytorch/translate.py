"""Walks an exported program, and translates each operator by the table. It decides nothing."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from . import aten_layers, aten_math, aten_shapes  # noqa: F401
from .builder import RULES, Builder, Decompose, Refused, Value
from .functional import Detach
from .graph import Graph, Type, UnsupportedError
from .sources import Replayed, reads_training

_REMEDY = "write that module with other operators, or keep it outside the part that Planish transforms"
_SIZE_OPERATORS = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.mod: "Mod",
    operator.neg: "Neg",
    operator.floordiv: "Div",
    torch.sym_max: "Max",
    torch.sym_min: "Min",
}
_MOST_NESTED_DECOMPOSITIONS = 8
_RECURRENT = [f"aten::{name}.input" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]


@dataclass
class Source:
    program: torch.export.ExportedProgram
    """Of a module that holds `model` under that name."""
    model: nn.Module
    noise: set[nn.Module]
    """Modules that only act in training. Each shows in the program as one dropout."""
    trained: set[nn.Module]
    """Modules that follow the model into training mode."""
    in_training: bool
    """Whether the model's own code was told that it is training."""


class _WritesThroughView(Exception):
    pass


def _mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _storage(tensor: Any) -> int | None:
    """The same for all views of a tensor, real or fake."""
    return int(tensor.untyped_storage()._cdata) if isinstance(tensor, torch.Tensor) else None


def _needed(graph: fx.Graph) -> set[fx.Node]:
    """Leaves out assertions, and the sizes that only they read."""
    needed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node in needed or node.op == "output" or _mutates(node):
            needed.update([node, *node.all_input_nodes])
    return needed


def _is_seen_elsewhere(mutation: fx.Node) -> bool:
    """Later code reads the mutation's own node. What it reads through another view needs functionalizing."""
    storage = _storage(mutation.meta.get("val"))
    return any(
        node < mutation
        and _storage(node.meta.get("val")) == storage
        and any(user > mutation for user in node.users)
        for node in mutation.graph.nodes
    )


def _layer_by_layer(
    recurrent: Any, x: Any, state: Any, weights: Any, biased: bool, layers: int, *rest: Any
) -> Any:
    """PyTorch's own decomposition of a recurrent network loses the dropout between its layers."""
    rate, training, both_ways, batch_first = rest
    count, rows = len(weights) // layers, 1 + both_ways
    ends = []
    for layer in range(layers):
        x = torch.native_dropout(x, rate, True)[0] if layer and training else x
        own = pytree.tree_map(operator.itemgetter(slice(layer * rows, (layer + 1) * rows)), state)
        x, *end = recurrent(
            x, own, weights[layer * count :][:count], biased, 1, 0.0, False, both_ways, batch_first
        )
        ends.append(end)
    return x, *map(torch.cat, zip(*ends, strict=True))


class Translator(Builder):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.baked = isinstance(source.model, Replayed)
        """An exported program no longer shows what follows the mode, so all dropout and BatchNorm do."""
        self.depth = 0
        self.buffers = {_storage(buffer) for buffer in source.model.buffers()}
        self.owners = {
            id(buffer): module
            for module in source.model.modules()
            for buffer in module.buffers(recurse=False)
        }
        for name, tensor in [*source.model.named_parameters(), *source.model.named_buffers()]:
            self.tensor_names[id(tensor)] = self.unique(name.removeprefix("program.") if self.baked else name)

    def current_module(self) -> nn.Module | None:
        return None if self.baked else self.source.model.get_submodule(self.path)

    def reads_mode(self) -> bool:
        """Whether the module at hand, or one around it, has code of its own for training."""
        parts = self.path.split(".") if self.path else []
        return any(
            reads_training(self.source.model.get_submodule(".".join(parts[:count])))
            for count in range(len(parts) + 1)
        )

    def walk(self, module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        )
        needed = _needed(module.graph)
        for node in module.graph.nodes:
            if node not in needed or node.op == "placeholder":
                continue
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
                continue
            if self.depth == 0 and (stack := node.meta.get("nn_module_stack")):
                path = next(reversed(stack.values()))[0]
                self.path = path if self.baked else path.removeprefix("model").removeprefix(".")
            try:
                values[node] = self.call(node, args, kwargs)
            except Refused as error:
                if self.depth > 0:
                    raise
                place = f"module '{self.path}'" if self.path else "the model's own forward"
                name = getattr(node.target, "__name__", node.target)
                raise UnsupportedError(f"cannot export {name} in {place}: {error}; {_REMEDY}") from None
        raise AssertionError("a graph ends in its output")

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        if target is operator.getitem:
            if args[1] >= len(args[0]):
                self.refuse("only its first results have a counterpart in ONNX")
            return args[0][args[1]]
        if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            results = self.walk(args[1], args[2:])
            detach = lambda value: Value(self.in_training_only(value, Detach()), value.meta)  # noqa: E731
            return results if args[0] else pytree.tree_map_only(Value, detach, results)
        if target is torch.ops.higher_order.wrap_with_autocast and not args[2]:
            return self.walk(args[4], args[5:])
        if isinstance(target, torch._ops.HigherOrderOperator):
            self.refuse("control flow and autocast regions are not captured")

        leaves = pytree.tree_leaves((args, kwargs))
        is_operator = isinstance(target, torch._ops.OpOverload)
        if _mutates(node) and _storage(args[0]) in self.buffers:
            if self.baked:
                raise UnsupportedError(
                    "the program changes a buffer, as BatchNorm in training; export the model in eval mode"
                )
            self.refuse("it changes a buffer, and an ONNX graph keeps no state")
        name = target._schema.name.partition("::")[2].removesuffix("_") if is_operator else ""
        is_random = is_operator and torch.Tag.nondeterministic_seeded in target.tags
        if (
            not is_random
            and name != "_symbolic"
            and not any(isinstance(leaf, Value | aten_layers.Mask) for leaf in leaves)
        ):
            return target(*args, **kwargs)
        meta: Any = node.meta.get("val")
        self.result = meta
        if not is_operator:
            return Value(self.size_arithmetic(target, args), meta)
        if (
            _mutates(node)
            and not is_random
            and not isinstance(args[0], aten_layers.Mask)
            and _is_seen_elsewhere(node)
        ):
            raise _WritesThroughView
        try:
            if name not in RULES or target.namespace not in ("aten", "prims", "onnx_symbolic"):
                raise Decompose
            positional, named = _with_defaults(target, args, kwargs)
            result = RULES[name](self, *positional, **named)
        except Decompose:
            return self.decomposed(target, args, kwargs)
        if isinstance(result, list):
            return [_typed(part, own) for part, own in zip(result, meta, strict=False)]
        return _typed(result, meta)

    def size_arithmetic(self, function: Any, args: Any) -> str:
        if function not in _SIZE_OPERATORS or not isinstance(self.result, torch.SymInt):
            self.refuse("only whole-number arithmetic on free sizes is supported")
        operands = [self.integers([arg]) for arg in args]
        if (
            function is operator.floordiv
            and isinstance(args[0], Value)
            and not args[0].meta.node.expr.is_nonnegative
        ):
            operands[0] = self.op("Sub", operands[0], self.op("Mod", *operands))
        return self.op(_SIZE_OPERATORS[function], *operands)

    def decomposed(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Translates what PyTorch would put in the operator's place."""
        function: Any
        if target.name() in _RECURRENT and args[5]:
            function = functools.partial(_layer_by_layer, target.decompose)
        elif target._can_decompose():
            function = target.decompose
        elif target in torch._decomp.decomposition_table and self.depth < _MOST_NESTED_DECOMPOSITIONS:
            function = torch._decomp.decomposition_table[target]
        else:
            self.refuse(f"Planish has no ONNX form for {target}")
        leaves, spec = pytree.tree_flatten((args, kwargs))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Value | torch.Tensor)]
        operands = [leaves[place] for place in places]
        mode = torch._guards.detect_fake_mode(
            [self.result, *(getattr(operand, "meta", None) for operand in operands)]
        )
        if mode is None:
            self.refuse(f"Planish has no ONNX form for {target}")
        fakes = [
            x.meta if isinstance(x, Value) else mode.from_tensor(x, static_shapes=True) for x in operands
        ]

        def apply(*traced: Any) -> Any:
            given = dict(zip(places, traced, strict=True))
            own_args, own_kwargs = pytree.tree_unflatten(
                [given.get(place, leaf) for place, leaf in enumerate(leaves)], spec
            )
            return function(*own_args, **own_kwargs)

        # The vendors' recurrent layers cannot be taken apart.
        vendors = torch.backends.mkldnn.flags(False, allow_tf32=None), torch.backends.cudnn.flags(False)
        with mode, vendors[0], vendors[1], torch._dispatch.python.enable_python_dispatcher():
            # Tracing tells its inputs apart by identity.
            module = make_fx(apply)(
                *(fake.detach() if isinstance(fake, torch.Tensor) else fake for fake in fakes)
            )
        self.depth += 1
        try:
            return self.walk(module, operands)
        finally:
            self.depth -= 1

    def run(
        self, program: Any, names: list[str], free: list[dict[int, str]], output_names: list[str]
    ) -> Graph:
        arguments: list[Any] = []
        symbols: dict[Any, str] = {}
        tensors = dict(self.source.model.named_parameters(remove_duplicate=False)) | dict(
            self.source.model.named_buffers(remove_duplicate=False)
        )
        ports = iter(zip(names, free, strict=True))
        self.names.update([*names, *output_names])
        for spec, node in zip(
            program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True
        ):
            meta = node.meta["val"]
            if spec.kind.name == "USER_INPUT":
                name, axes = next(ports)
                shape = [
                    size
                    if isinstance(size, int)
                    else int(size)
                    if size.node.expr.is_number
                    else symbols.setdefault(size.node.expr, axes[axis])
                    for axis, size in enumerate(meta.shape)
                ]
                self.graph.inputs.append(name)
                self.graph.types[name] = Type(meta.dtype, shape)
                self.from_inputs.add(name)
                arguments.append(Value(name, meta))
                continue
            tensor = tensors.get(spec.target.removeprefix("model."))
            if spec.kind.name == "PARAMETER" and tensor is not None:
                arguments.append(Value(self.constant(tensor, variable=True), meta))
            else:
                arguments.append(program.constants[spec.target] if tensor is None else tensor)

        results = self.walk(program.graph_module, arguments)
        specs = program.graph_signature.output_specs
        if any(spec.kind.name == "BUFFER_MUTATION" for spec in specs):
            raise UnsupportedError("the model changes a buffer as it runs, and an ONNX graph keeps no state")
        results = [
            result for result, spec in zip(results, specs, strict=True) if spec.kind.name == "USER_OUTPUT"
        ]
        if len(results) != len(output_names):
            raise UnsupportedError("the model has other outputs in training than in eval mode")
        self.path = ""
        for result, wanted in zip(results, output_names, strict=True):
            name = self.unique(wanted) if wanted in [*names, *self.graph.outputs] else wanted
            self.node("Identity", [result], 1, {}).outputs[0] = name
            self.graph.outputs.append(name)
        return self.graph


def _with_defaults(target: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    schema = target._schema.arguments
    positional = [
        *args,
        *(kwargs.get(arg.name, arg.default_value) for arg in schema[len(args) :] if not arg.kwarg_only),
    ]
    return positional, {arg.name: kwargs.get(arg.name, arg.default_value) for arg in schema if arg.kwarg_only}


def _typed(result: Any, meta: Any) -> Any:
    if isinstance(result, str | Value):
        return Value(getattr(result, "name", result), meta)  # type: ignore[arg-type]
    return result


def translate(source: Source, names: list[str], free: list[dict[int, str]], output_names: list[str]) -> Graph:
    try:
        return Translator(source).run(source.program, names, free, output_names)
    except _WritesThroughView:
        # This takes longer than the export itself, so only the programs that need it pay for it.
        return Translator(source).run(source.program.run_decompositions({}), names, free, output_names)
