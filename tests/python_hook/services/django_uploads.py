"""The same service as uploads.py, on Django."""

import os
import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path, re_path


def pid(request):
    return HttpResponse(os.getpid())


def upload(request, mib):
    pixels = [request.body.ljust(4 << 20) for _ in range(mib // 4)]
    time.sleep(int(request.GET.get("wait", 0)))
    return HttpResponse(len(pixels))


urlpatterns = [re_path(r"^pid$", pid), path("upload/", include([path("<int:mib>", upload)]))]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="unused")
app = get_wsgi_application()
