"""Puts each message's cost on its span. It needs `pip install "epochalloc[opentelemetry]"`.

import epochalloc.opentelemetry

epochalloc.opentelemetry.instrument()
"""

from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from epochalloc import _native
from epochalloc.integrations._patching import replaces

__all__ = ["instrument"]

_PEAK = "epochalloc.message.peak_bytes"
_MESSAGE_KINDS = (trace.SpanKind.SERVER, trace.SpanKind.CONSUMER)


def instrument() -> None:
    """Call it once, in any order with the set-up of tracing. Calling it again is harmless."""
    _native.listen(lambda: _annotate(trace.get_current_span()))
    end_span = Span.end

    # A framework's span ends before the epoch that an integration has put round it. A span
    # processor would be too late, because attributes are frozen before it is called.
    @replaces(Span, "end")
    def end(self: Span, *args: Any, **kwargs: Any) -> None:
        if self.kind in _MESSAGE_KINDS or self.parent is None or self.parent.is_remote:
            _annotate(self)
        end_span(self, *args, **kwargs)


def _annotate(span: trace.Span) -> None:
    """A span with several messages in it gets the figures of the worst."""
    if isinstance(span, Span) and span.is_recording() and (cost := _native.open_cost()):
        label, peak_bytes, is_approximate = cost
        earlier = (span.attributes or {}).get(_PEAK)
        if not isinstance(earlier, int) or peak_bytes >= earlier:
            span.set_attribute(_PEAK, peak_bytes)
            span.set_attribute("epochalloc.message.label", label)
            span.set_attribute("epochalloc.message.approximate", is_approximate)
