"""An epoch whose beginning and end are in different calls."""

from collections.abc import Callable
from typing import ClassVar

from epochalloc import _native


class OpenEpoch:
    """At most one epoch at a time. If it is dropped while open, the epoch ends."""

    __slots__ = ("__weakref__", "_epoch")
    after_end: ClassVar[Callable[[], None] | None] = None

    def __init__(self) -> None:
        self._epoch: _native.Epoch | None = None

    def begin(self, label: str) -> None:
        self.end()
        self._epoch = epoch = _native.epoch(label)
        epoch.__enter__()

    def rename(self, label: str) -> None:
        """For a message whose kind is known only once it has been read."""
        if (epoch := self._epoch) is not None:
            _native.rename_epoch(epoch, label)

    def turn_over(self) -> None:
        """Ends the epoch, and goes on in a new one with the same label, from any task."""
        if (epoch := self._epoch) is not None:
            # Where two blocks share the object, the exit of either one does just that.
            with epoch:
                pass

    def end(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch is not None:
            epoch.__exit__(None, None, None)
            if OpenEpoch.after_end is not None:
                OpenEpoch.after_end()
