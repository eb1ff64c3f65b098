"""Waits for a service, until the time is up or the user has had enough."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from typing import Self, TypeVar

from .._core import Error

FIRST_PAUSE = 1.0
_LONGEST_POLL_PAUSE = 15
_LONGEST_RETRY_PAUSE = 60
_MOST_TRIES = 12
_MOST_TRIES_UNINTERRUPTED = 3

Reply = TypeVar("Reply")


class Interrupted(BaseException):
    """By a signal. It is no Exception, since the clients try again after those."""

    def __init__(self, number: int) -> None:
        self.number = number


class Watch:
    """While it is entered, SIGINT, SIGTERM and the timeout end even a call that blocks."""

    def __init__(self, timeout: float, note: Callable[[str], object]) -> None:
        self.timeout = timeout
        self._note = note
        self._last_note = ""
        self._signal: int | None = None
        self._holds = False

    def __enter__(self) -> Self:
        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGALRM
        self._handlers = {number: signal.signal(number, self._receive) for number in numbers}
        signal.setitimer(signal.ITIMER_REAL, self.timeout)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if isinstance(error, Interrupted) and error.number == signal.SIGALRM:
            reason = f"no result within the timeout of {self.timeout:g} s"
            state = [f"the last news was: {self._last_note}"] if self._last_note else []
            raise Error("; ".join([reason, *state, *getattr(error, "__notes__", ())])) from None

    def _receive(self, number: int, frame: object) -> None:
        # Ctrl-C comes from the terminal and again from the core, which must not cut the cancelling short.
        if self._signal is None:
            self._signal = number
            self._check()

    def _check(self) -> None:
        if self._signal is not None and not self._holds:
            raise Interrupted(self._signal)

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """A signal that comes meanwhile takes effect at the next call or wait."""
        self._holds = True
        try:
            yield
        finally:
            self._holds = False

    def note(self, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            self._note(text)

    def polls(self) -> Iterator[None]:
        """Yields for ever, with growing pauses."""
        pause = FIRST_PAUSE
        while True:
            self._check()
            yield
            self._check()
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_POLL_PAUSE * FIRST_PAUSE)

    def retry(self, call: Callable[[], Reply], passes: Callable[[Exception], bool]) -> Reply:
        """Calls again, for some minutes, while `passes` says that the failure is one that will pass."""
        for failures in range((_MOST_TRIES_UNINTERRUPTED if self._holds else _MOST_TRIES) - 1):
            self._check()
            try:
                return call()
            except Exception as error:
                if not passes(error):
                    raise
            self.note("The service is busy or out of reach; trying again")
            time.sleep(FIRST_PAUSE * min(2**failures, _LONGEST_RETRY_PAUSE))
        return call()
