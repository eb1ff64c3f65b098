"""Components: steps that run on a device, and hand their results to each other."""

from .component import Component, Step
from .context import HubContext
from .devices import (
    Device,
    DeviceFarmConfig,
    LiteRTConfig,
    ONNXRuntimeConfig,
    ProviderConfig,
    QAIHubConfig,
    TrtexecConfig,
)
from .records import ComponentOutput, DeviceLog, LoggedArtifact, LoggedMetric, RunLog, RunType

__all__ = [
    "Component",
    "ComponentOutput",
    "Device",
    "DeviceFarmConfig",
    "DeviceLog",
    "HubContext",
    "LiteRTConfig",
    "LoggedArtifact",
    "LoggedMetric",
    "ONNXRuntimeConfig",
    "ProviderConfig",
    "QAIHubConfig",
    "RunLog",
    "RunType",
    "Step",
    "TrtexecConfig",
]
