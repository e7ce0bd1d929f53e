"""Django's synchronous views under ASGI, where each runs on a thread of its own."""

from django.core.asgi import get_asgi_application

from tests.python_hook.services import django_uploads  # noqa: F401

app = get_asgi_application()
