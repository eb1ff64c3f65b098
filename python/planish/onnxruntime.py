"""The ONNX Runtime target, for PyTorch modules."""

from .pytorch.patterns import Pattern, target_patterns

ONNXRUNTIME_PATTERNS: list[Pattern] = target_patterns("onnxruntime")
"""Its conversions and fusions. A module that is transformed with them is quantized for it."""
