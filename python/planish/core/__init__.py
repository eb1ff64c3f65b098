"""Components: steps that run on a device, and hand their results to each other."""

from .component import Component, Step
from .context import HubContext
from .devices import Device, ONNXRuntimeConfig, ProviderConfig, TrtexecConfig
from .records import ComponentOutput, DeviceLog, LoggedArtifact, LoggedMetric, RunLog, RunType

__all__ = [
    "Component",
    "ComponentOutput",
    "Device",
    "DeviceLog",
    "HubContext",
    "LoggedArtifact",
    "LoggedMetric",
    "ONNXRuntimeConfig",
    "ProviderConfig",
    "RunLog",
    "RunType",
    "Step",
    "TrtexecConfig",
]
