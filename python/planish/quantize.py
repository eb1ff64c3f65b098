"""Post-training quantization and quantization-aware training of PyTorch modules."""

from .pytorch.config import ModulesToSkip, Precision, QuantConfig, TensorQuantConfig
from .pytorch.quantization import freeze_batch_norm, freeze_scales, quantize
from .pytorch.quantizers import QuantStub, WeightFakeQuantize

__all__ = [
    "ModulesToSkip",
    "Precision",
    "QuantConfig",
    "QuantStub",
    "TensorQuantConfig",
    "WeightFakeQuantize",
    "freeze_batch_norm",
    "freeze_scales",
    "quantize",
]
