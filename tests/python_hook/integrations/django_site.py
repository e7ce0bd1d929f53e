"""Sends requests to a Django site, and reports the labels that they were counted under."""

import asyncio
import io
from wsgiref.util import setup_testing_defaults

import epochalloc
from epochalloc.integrations import asgi, wsgi
from tests.support.child import report

PROJECT = "organizations/<slug:organization_name>/projects/<int:project_id>"
urlpatterns = []


def set_up():
    import django
    from django.conf import settings
    from django.conf.urls.i18n import i18n_patterns
    from django.http import HttpResponse
    from django.test import Client
    from django.urls import path

    if settings.configured:
        return
    middleware = ["django.middleware.locale.LocaleMiddleware"]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=middleware)
    django.setup()

    def view(request, **_):
        return HttpResponse()

    urlpatterns.extend(i18n_patterns(path("about/", view)))
    urlpatterns.append(path("batch/", lambda request: Client().get("/items/1")))
    for route in ("items/<int:id>", f"{PROJECT}/export", f"{PROJECT}/name"):
        urlpatterns.append(path(route, view))


def lazy_app(environ, start_response):
    set_up()
    from django.core.handlers.wsgi import WSGIHandler

    return WSGIHandler()(environ, start_response)


def report_counts():
    report({label: cost.count for label, cost in epochalloc.costs().items()})


def over_wsgi(*paths):
    app = wsgi.EpochMiddleware(lazy_app)
    for path in paths:
        setup_testing_defaults(environ := {"PATH_INFO": path, "wsgi.input": io.BytesIO()})
        app(environ, lambda *_: None).close()
    report_counts()


def mounted(*paths):
    set_up()
    from django.core.handlers.asgi import ASGIHandler
    from starlette.applications import Starlette
    from starlette.routing import Mount

    app = asgi.EpochMiddleware(Starlette(routes=[Mount("/old/{tenant}", ASGIHandler())]))

    async def get(path):
        (received := asyncio.Queue()).put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "GET", "path": path, "headers": []}
        await app(scope, received.get, asyncio.Queue().put)

    for path in paths:
        asyncio.run(get(path))
    report_counts()
