"""Takes one request as a JSON argument, and prints its result, or "error" and "is_usage", as one object."""

import json
import sys

from .._core import Error, UsageError
from .._streams import take_over
from . import serve
from .watch import Interrupted


def _parse(arguments: list[str]) -> dict[str, object]:
    try:
        (request,) = map(json.loads, arguments)
    except ValueError:
        request = None
    if not isinstance(request, dict):
        raise UsageError("the one argument of planish.clouds is a request, as a JSON object")
    return request


def main() -> int:
    # The clients print and log as they like, signed addresses included.
    out, err = take_over(1), take_over(2)
    try:
        result, status = serve(_parse(sys.argv[1:]), lambda text: print(text, file=err)), 0
    except Error as error:
        is_usage = isinstance(error, UsageError)
        result, status = {"error": str(error), "is_usage": is_usage}, 2 if is_usage else 1
    except Interrupted as stop:
        for text in getattr(stop, "__notes__", ()):
            print(text, file=err)
        result, status = {"error": "interrupted", "is_usage": False}, 128 + stop.number
    print(json.dumps(result), file=out)
    return status


if __name__ == "__main__":
    sys.exit(main())
