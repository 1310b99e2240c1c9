"""Serving the pool's Python. tests/services/test_fetching_python.py has launchers fetch it."""

import asyncio
import hashlib
import random
import re
import sys

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from glidepool.factory.gateway import python_archive
from glidepool.factory.gateway.python_archive import PIECE, PythonArchive


def with_client(use):
    async def run():
        archive, app = PythonArchive(cache_port=1), web.Application()
        app.add_routes([archive.script_route(), archive.piece_route()])
        async with TestClient(TestServer(app)) as client:
            await use(client)

    asyncio.run(run())


async def script(client):
    return await (await client.get("/python")).text()


def test_it_is_packed_once_into_pieces_that_a_cache_keeps(monkeypatch):
    content = random.Random(1).randbytes(3 * PIECE) + bytes(3 * PIECE)
    builds = []
    monkeypatch.setattr(
        python_archive.python, "build", lambda _: builds.append(1) or {"lib/a": content}
    )

    async def use(client):
        assert not builds
        (text,) = set(await asyncio.gather(script(client), script(client)))
        assert len(builds) == 1
        path = f"/python/{hashlib.sha256(content).hexdigest()}"
        numbers = re.search(r"for gp_piece in ([\d ]+);", text)[1].split()
        replies = [await client.get(f"{path}/{number}") for number in numbers]
        assert max(reply.content_length for reply in replies) <= PIECE
        assert b"".join([await reply.read() for reply in replies]) == content
        for unknown in (f"{path}/{len(numbers)}", f"/python/{'0' * 64}/0"):
            assert (await client.get(unknown)).status == 404

    with_client(use)


def test_a_failure_to_pack_ends_launchers_and_is_tried_again_later(monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "/uninstalled/python")
    monkeypatch.setattr(python_archive, "PACK_AGAIN", 0.01)

    async def use(client):
        assert await script(client) == "fail 'the factory cannot pack it; see its log'\n"
        assert "cannot run python: No such file" in caplog.text
        monkeypatch.setattr(python_archive.python, "build", lambda _: {"lib/a": b"a"})
        async with asyncio.timeout(30):
            while (await script(client)).startswith("fail"):
                await asyncio.sleep(0.01)

    with_client(use)
