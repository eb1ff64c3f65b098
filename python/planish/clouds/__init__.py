"""Devices in vendors' clouds. The core runs `python -m planish.clouds`, as their clients are Python only."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from .._core import Error, UsageError
from .cloud import Cloud, Result
from .redaction import redact
from .watch import Watch

# Long enough for a queue; a device's usual timeout is meant for one load or run.
DEFAULT_TIMEOUT = 3600

# By scheme: the module, its class, and the client's package.
_CLOUDS = {
    "qaihub": ("ai_hub", "AIHub", "qai-hub"),
    "aws": ("device_farm", "DeviceFarm", "boto3"),
}


def _scheme(device: Mapping[str, Any]) -> str:
    return str(device.get("address", "")).partition("://")[0]


def is_cloud(device: Mapping[str, Any]) -> bool:
    return _scheme(device) in _CLOUDS


def _cloud_type(scheme: str) -> type[Cloud]:
    module, name, package = _CLOUDS[scheme]
    try:
        found: type[Cloud] = getattr(import_module(f".{module}", __name__), name)
    except ModuleNotFoundError as error:
        raise Error(
            f"{scheme}:// devices need the Python module {error.name}; run: pip install {package}"
        ) from None
    except Exception as error:
        raise Error(f"the client in the package {package} does not load: {Cloud.explain(error)}") from None
    return found


def serve(request: Mapping[str, Any], note: Callable[[str], object]) -> Result:
    """Do what `request` asks, on the main thread. Raises Error, or Interrupted after SIGINT or SIGTERM."""
    device, command = request.get("device", {}), request.get("do")
    if not is_cloud(device):
        raise UsageError(f"'{device.get('address', '')}' is not the address of a cloud device")
    if command not in ("profile", "compile", "invoke", "test"):
        raise UsageError(f"a cloud device can profile, compile, invoke or test, not '{command}'")
    cloud_type = _cloud_type(_scheme(device))
    try:
        with Watch(device.get("timeout", DEFAULT_TIMEOUT), lambda text: note(redact(text))) as watch:
            result: Result = getattr(cloud_type(device, watch), command)(request)
            return result
    except Exception as error:
        # The clients' own errors can quote signed requests, so none leaves as it is.
        reason = str(error) if isinstance(error, Error) else cloud_type.explain(error)
        text = "; ".join([f"device '{device['name']}': {reason}", *getattr(error, "__notes__", ())])
        raise (UsageError if isinstance(error, UsageError) else Error)(redact(text)) from None
