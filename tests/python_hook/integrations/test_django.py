"""The labels of a real Django site, which is imported during its first request."""

from tests.support.processes import Mode, observe


def counts(server, *paths):
    code = f"from tests.python_hook.integrations import django_site; django_site.{server}(*{paths})"
    return observe(code, Mode.PRELOADED)


def test_neither_the_language_nor_an_inner_request_changes_the_route():
    assert counts("over_wsgi", "/first", "/de/about/", "/fr/about/", "/batch/") == {
        "http:GET": 1,
        "http:GET /about/": 2,
        "http:GET /batch/": 1,
    }


def test_long_routes_stay_apart():
    project = "/organizations/acme/projects/7"
    found = counts("over_wsgi", "/first", f"{project}/export", *[f"{project}/name"] * 2)
    del found["http:GET"]
    assert all(label.startswith("http:GET /organizations/") for label in found)
    assert {label.rpartition("/")[2]: n for label, n in found.items()} == {"export": 1, "name": 2}


def test_a_mounted_site_has_its_routes_below_the_mount():
    assert counts("mounted", "/old/acme/items/1", "/old/acme/missing") == {
        "http:GET /old/{tenant}/items/<int:id>": 1,
        "http:GET /old/{tenant}/{path}": 1,
    }
