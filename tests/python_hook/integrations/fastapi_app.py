"""An ASGI application for test_servers.py."""

import asyncio
import json

import fastapi
from fastapi.responses import FileResponse, StreamingResponse

from tests.python_hook.integrations.ways import enable_if_asked, labels, seen

enable_if_asked()
app = fastapi.FastAPI()
gate = asyncio.Event()


@app.get("/items/{name}")
async def item(name: str):
    return seen() | {"labels": labels()}


@app.get("/stream")
async def stream(held: bool = False):
    async def lines():
        yield json.dumps(seen()) + "\n"
        if held:
            await gate.wait()
        yield json.dumps(seen()) + "\n"

    return StreamingResponse(lines())


@app.post("/open")
async def open_gate():
    before = seen()
    gate.set()
    return before


@app.get("/fail")
async def fail():
    raise RuntimeError("as asked")


@app.get("/file")
async def file():
    return FileResponse(__file__)


@app.websocket("/rooms/{name}")
async def room(websocket: fastapi.WebSocket):
    await websocket.accept()
    async for _ in websocket.iter_text():
        await websocket.send_json(seen())
