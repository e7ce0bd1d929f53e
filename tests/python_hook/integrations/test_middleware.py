"""The middlewares' duties to servers and applications, one call at a time."""

import asyncio
import io
import weakref
from wsgiref.util import FileWrapper, setup_testing_defaults
from wsgiref.validate import validator

import pytest

import epochalloc
from epochalloc import _native
from epochalloc.integrations import asgi, wsgi


class Body(list):
    closed = 0

    def close(self):
        self.closed += 1


@pytest.fixture
def ended():
    before = epochalloc.stats().epochs_ended
    yield lambda: epochalloc.stats().epochs_ended - before
    assert _native.open_label() is None


def call(app, **environ):
    environ = {"QUERY_STRING": "", "wsgi.file_wrapper": FileWrapper, **environ}
    setup_testing_defaults(environ)
    return app(environ, lambda status, headers: None)


def returning(body):
    return wsgi.EpochMiddleware(lambda environ, start_response: body)


def test_wsgi_follows_the_specification(ended):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        yield _native.open_label().encode()

    body = call(validator(wsgi.EpochMiddleware(validator(app))))
    assert (list(body), ended()) == ([b"http:GET"], 0)
    body.close()
    assert ended() == 1


def test_wsgi_keeps_the_length_closes_once_and_lets_the_body_go(ended):
    inner = Body([b"one"])
    body = call(returning(inner))
    assert len(body) == 1
    body.close()
    body.close()
    assert (inner.closed, ended()) == (1, 1)
    reference = weakref.ref(inner)
    del inner
    assert reference() is None
    assert not hasattr(call(returning(iter([]))), "__len__")


@pytest.mark.parametrize("body", [FileWrapper(io.BytesIO()), io.BytesIO(), object()])
def test_wsgi_passes_on_what_a_server_must_recognise(body, ended):
    assert call(returning(body)) is body
    assert ended() == 1


def test_wsgi_ends_the_epoch_on_every_way_out(ended):
    with pytest.raises(ZeroDivisionError):
        call(wsgi.EpochMiddleware(lambda environ, start_response: 1 / 0))
    inner = Body()
    inner.close = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        call(returning(inner)).close()
    call(returning([]))  # a server that never closes it
    assert ended() == 3


def test_a_client_cannot_choose_a_label(ended):
    app = wsgi.EpochMiddleware(lambda environ, start_response: [_native.open_label()])
    assert list(call(app, REQUEST_METHOD="X-123", PATH_INFO="/secret")) == ["http:(other)"]


def test_asgi_ends_the_epoch_of_a_cancelled_request(ended):
    async def main():
        app = asgi.EpochMiddleware(lambda scope, receive, send: asyncio.Event().wait())
        task = asyncio.create_task(app({"type": "http", "method": "POST"}, None, None))
        await asyncio.sleep(0)
        assert (_native.open_label(), ended()) == (None, 0)  # the label is the other task's
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert ended() == 1


def epochs_of_sending(scope, first, later, ended):
    """How many epochs have ended after each of three messages, and the label at those times."""
    seen = []

    async def ignore(message):
        pass

    async def app(scope, receive, send):
        await receive()
        await send(first)
        for _ in range(3):
            # Frameworks send from tasks of their own.
            await asyncio.create_task(send(later))
            seen.append((ended(), _native.open_label()))

    asyncio.run(asgi.EpochMiddleware(app)(scope, lambda: asyncio.sleep(0), ignore))
    return seen


def test_a_websocket_that_only_sends_ends_an_epoch_with_each_message(ended):
    accept, message = {"type": "websocket.accept"}, {"type": "websocket.send", "text": "tick"}
    seen = epochs_of_sending({"type": "websocket"}, accept, message, ended)
    assert seen == [(count, "http:websocket") for count in (0, 1, 2)]


@pytest.mark.parametrize(
    ("content_type", "longest_seconds", "counts"),
    [
        (b"text/event-stream; charset=utf-8", 999, (1, 2, 3)),
        (b"application/x-ndjson", 0, (1, 2, 3)),
        (b"application/x-ndjson", 999, (0, 0, 0)),
    ],
)
def test_so_does_a_response_that_is_a_stream(
    content_type, longest_seconds, counts, ended, monkeypatch
):
    monkeypatch.setattr(asgi, "_LONGEST_RESPONSE_SECONDS", longest_seconds)
    start = {"type": "http.response.start", "headers": [(b"Content-Type", content_type)]}
    chunk = {"type": "http.response.body", "body": b"tick", "more_body": True}
    seen = epochs_of_sending({"type": "http", "method": "GET"}, start, chunk, ended)
    assert seen == [(count, "http:GET") for count in counts]


def test_asgi_leaves_the_lifespan_alone(ended):
    calls = []

    async def app(*arguments):
        calls.append((*arguments, _native.open_label()))

    asyncio.run(asgi.EpochMiddleware(app)({"type": "lifespan"}, "receive", "send"))
    assert (calls, ended()) == ([({"type": "lifespan"}, "receive", "send", None)], 0)


@pytest.mark.parametrize("middleware", [asgi.EpochMiddleware, wsgi.EpochMiddleware])
def test_the_applications_attributes_show_through(middleware):
    assert middleware(Body()).closed == 0
