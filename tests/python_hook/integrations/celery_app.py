"""Tasks for test_celery.py."""

import os
import weakref

import celery

from tests.python_hook.integrations.ways import Model, enable_if_asked, models_are_freed, seen


def make_app(socket_path):
    url = f"redis+socket://{socket_path}"
    app = celery.Celery(broker=url, backend=url, set_as_current=False)
    app.conf.update(task_serializer="pickle", accept_content=["pickle", "json"])
    return app


class Argument:
    """Notes what was open as it was unpickled."""

    def __reduce__(self):
        return (arrive, ())


def arrive():
    argument = Argument()
    argument.label = seen()["label"]
    return argument


app = make_app(os.environ.get("REDIS_SOCKET"))
arguments = weakref.WeakSet()
enable_if_asked()
celery.signals.worker_process_init.connect(Model.load, weak=False)


@app.task(name="look")
def look(argument):
    arguments.add(argument)
    return seen() | {"label_on_arrival": argument.label, "arguments_alive": len(arguments)}


@app.task(name="unload")
def unload():
    return models_are_freed()


@app.task(name="fail")
def fail():
    raise KeyError("as asked")
