"""The commands of `planish device`. Each returns what `--json` prints."""

from typing import Any

from . import _core
from ._options import DeviceName, spell_device


def add(name: str, address: str, **settings: Any) -> dict[str, Any]:
    """Save how to reach a device. The settings have the names that they have in its file."""
    return _core.add_device(spell_device({"name": name, "address": address, **settings}))


def list() -> dict[str, Any]:
    """List the devices, with their settings."""
    return _core.list_devices()


def test(device: DeviceName, target: str = "") -> dict[str, Any]:  # noqa: PT028
    """Run small models on a device, and compare them with their simulation."""
    return _core.test_device(spell_device(device), target)


def remove(name: str) -> dict[str, Any]:
    """Forget a device."""
    return _core.remove_device(name)
