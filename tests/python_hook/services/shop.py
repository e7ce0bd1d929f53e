"""The service of the manual's walk-through. One of its routes leaks."""

import flask

app = flask.Flask(__name__)
REPORTS = {}


@app.get("/health")
def health():
    return "ok"


@app.get("/items/<int:number>")
def item(number):
    return {"prices": list(range(number, number + 2000))}


@app.get("/report/<customer>")
def report(customer):
    REPORTS[customer] = customer.encode().ljust(500_000)
    return {"bytes": len(REPORTS[customer])}
