"""For the programs that the `planish` command runs."""

import os
from typing import TextIO


def take_over(descriptor: int) -> TextIO:
    """Return the only stream that still reaches `descriptor`; the libraries, native ones too, go unheard."""
    stream = os.fdopen(os.dup(descriptor), "w", buffering=1, errors="backslashreplace")
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), descriptor)
    return stream
