"""The LiteRT (TFLite) target, for PyTorch modules."""

from .pytorch.patterns import Pattern, target_patterns

LITERT_PATTERNS: list[Pattern] = target_patterns("litert")
"""Its conversions and fusions. A module that is transformed with them is quantized for it."""
