"""What the components of one piece of work share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from .. import _core, _options
from .devices import Device, as_device
from .records import RunLog


class HubContext:
    """Holds the devices, the project that runs are recorded in, and the folder in which each gets its own.

    A device is a `Device`, or the name, address or settings of one. With none, runs happen on this machine.
    """

    def __init__(
        self,
        project_name: str = "default",
        artifact_base_dir: _options.Path = "planish-artifacts",
        devices: Iterable[Device | _options.DeviceName] = (),
    ) -> None:
        self.project_name = project_name
        self.artifact_base_dir = Path(artifact_base_dir).absolute()
        self.devices: dict[str, Device] = {}
        self.runs: list[RunLog] = []
        for given in [devices] if isinstance(devices, str | Device) else devices:
            device = as_device(given)
            if self.devices.setdefault(device.name, device) is not device:
                raise _core.UsageError(f"two devices are called '{device.name}'")

    def device(self, given: Device | _options.DeviceName | None = None) -> Device:
        """With none given: the only one."""
        if given is None and len(self.devices) > 1:
            raise _core.UsageError(f"say which device to run on, by device=: {', '.join(self.devices)}")
        if given is None:
            return next(iter(self.devices.values()), Device("local"))
        return self.devices[given] if isinstance(given, str) and given in self.devices else as_device(given)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Each run has freed its device by now."""
