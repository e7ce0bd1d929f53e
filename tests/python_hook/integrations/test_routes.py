"""Real FastAPI and Starlette routers, and the route that a label gets from what they leave."""

import asyncio

import fastapi
import pytest
from starlette import routing
from starlette.applications import Starlette
from starlette.responses import Response

from epochalloc.integrations._routes import declared_route


async def plain(request):
    return Response()


def items(**options):
    router = fastapi.APIRouter(**options)
    router.add_route("/plain/{id}", plain)

    @router.get("/{id}")
    async def item(id: str): ...

    @router.websocket("/feed/{id}")
    async def feed(websocket: fastapi.WebSocket): ...

    return router


def make_app():
    inner = fastapi.FastAPI()
    inner.include_router(items(), prefix="/orders")
    inner.get("/direct/{id}")(lambda id: None)
    inner.mount("/deep/{n:int}", Starlette(routes=[routing.Route("/{id}", plain)]))
    nested = fastapi.APIRouter(prefix="/v1")
    nested.include_router(items(prefix="/own"), prefix="/nested/{group}")

    app = fastapi.FastAPI()
    shared = items()
    app.include_router(shared, prefix="/users")
    app.include_router(shared, prefix="/items")
    app.include_router(nested, prefix="/api")
    mounting = fastapi.APIRouter()
    mounting.mount("/sub", inner)
    app.include_router(mounting, prefix="/included/{team}")
    app.mount("/tenants/{tenant}", inner)
    app.mount("/static", Response())
    app.mount("/", inner)
    return app


APP = make_app()


@pytest.mark.parametrize("root_path", ["", "/proxy"])
@pytest.mark.parametrize(
    ("kind", "path", "route"),
    [
        ("http", "/users/x", "/users/{id}"),
        ("http", "/items/x", "/items/{id}"),
        ("http", "/items/plain/x", "/items/plain/{id}"),
        ("websocket", "/items/feed/x", "/items/feed/{id}"),
        ("http", "/api/v1/nested/x/own/x", "/api/v1/nested/{group}/own/{id}"),
        ("http", "/tenants/x/orders/x", "/tenants/{tenant}/orders/{id}"),
        ("http", "/tenants/x/direct/x", "/tenants/{tenant}/direct/{id}"),
        ("http", "/tenants/x/deep/007/x", "/tenants/{tenant}/deep/{n}/{id}"),
        ("http", "/tenants/x/missing", "/tenants/{tenant}/{path}"),
        ("http", "/included/x/sub/direct/x", "/included/{team}/sub/direct/{id}"),
        ("http", "/included/x/sub/orders/x", "/included/{team}/sub/orders/{id}"),
        ("http", "/static/x/x", "/static/{path}"),
        ("http", "/orders/x", "/orders/{id}"),
        ("http", "/deep/1/x", "/deep/{n}/{id}"),
    ],
)
def test_a_route_has_its_prefixes_as_they_were_declared(kind, path, route, root_path):
    async def send(message): ...

    scope = {"type": kind, "method": "GET", "headers": [], "query_string": b""}
    scope |= {"path": root_path + path, "root_path": root_path}
    asyncio.run(APP(scope, None, send))
    assert declared_route(scope) == route


@pytest.mark.parametrize("scope", [{}, {"fastapi": 1}, {"app_root_path": "", "root_path": "/x"}])
def test_a_scope_that_makes_no_sense_has_no_route(scope):
    assert declared_route(scope) is None
