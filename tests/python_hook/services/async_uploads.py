"""The same service as uploads.py, on FastAPI."""

import asyncio
import os

import fastapi

app = fastapi.FastAPI()
SESSIONS = []


@app.get("/pid")
async def pid():
    return os.getpid()


@app.post("/upload/{mib}")
async def upload(mib: int, wait: int = 0):
    pixels = [b"pixel".ljust(4 << 20) for _ in range(mib // 4)]
    await asyncio.sleep(wait)
    return len(pixels)


@app.get("/login")
async def login():
    SESSIONS.append(os.urandom(8).ljust(1 << 20))
    return os.getpid()
