"""The TensorRT target, for PyTorch modules."""

from .pytorch.patterns import Pattern, target_patterns

TENSORRT_PATTERNS: list[Pattern] = target_patterns("tensorrt")
"""Its conversions and fusions. A module that is transformed with them is quantized for it."""
