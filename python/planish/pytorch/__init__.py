"""PyTorch modules in and out. The core makes every decision; this package translates for it."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("this part of Planish needs PyTorch: pip install torch", name="torch")
