"""Files to and from presigned addresses. An address is as good as a key, so no error names one."""

import http.client
import urllib.error
import urllib.request
from pathlib import Path

from .._core import Error

CONTENT_TYPE = "application/octet-stream"
_LONGEST_SILENCE = 60


class TransferError(Error):
    def __init__(self, text: str, passes: bool) -> None:
        super().__init__(text)
        self.passes = passes


def _send(request: urllib.request.Request, action: str) -> bytes:
    try:
        with urllib.request.urlopen(request, timeout=_LONGEST_SILENCE) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        passes = error.code >= 500 or error.code in (408, 429)
        raise TransferError(f"cannot {action}: the storage answered {error.code}", passes) from None
    except (OSError, http.client.HTTPException) as error:
        cause = type(getattr(error, "reason", error)).__name__
        raise TransferError(f"cannot {action}: the connection failed ({cause})", True) from None


def upload(file: Path, url: str) -> None:
    # Without a length the body would go in chunks, which the storage refuses.
    headers = {"Content-Type": CONTENT_TYPE, "Content-Length": str(file.stat().st_size)}
    with file.open("rb") as body:
        _send(urllib.request.Request(url, body, headers, method="PUT"), f"upload {file.name}")


def download(url: str, name: str) -> bytes:
    return _send(urllib.request.Request(url), f"download {name}")
