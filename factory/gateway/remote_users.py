"""Passing a remote user's call to a process that runs it with that user's rights and no more."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from glidepool.pool.home import Home
from glidepool.pool.security import user_tokens

AGENT = "glidepool.frontend.remote.agent"
MOST_SENT = 4 << 30  # bytes in one call
CALLS_AT_ONCE = 8  # of one user


class RemoteUsers:
    """Checks a remote user's token and limits, and relays their call to an agent process.

    `refused` is told the address of each caller with a bad token. `long_lived` holds the
    connections that the server must not close for their age.
    """

    def __init__(self, home: Home, refused: Callable[[str], None], long_lived: set[object]) -> None:
        self._home = home
        self._refused = refused
        self._long_lived = long_lived
        self._calls: Counter[str] = Counter()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        user, _, secret = token.partition(":")
        if not user_tokens.is_valid(self._home, user, secret):
            self._refused(request.remote or "")
            raise web.HTTPForbidden(
                text="your token is wrong, expired or revoked. Ask the operator for a new one"
            )
        if request.content_length is None or request.content_length > MOST_SENT:
            raise web.HTTPRequestEntityTooLarge(MOST_SENT, request.content_length or 0)
        if self._calls[user] >= CALLS_AT_ONCE:
            raise web.HTTPTooManyRequests(
                text=f"you have {CALLS_AT_ONCE} commands under way already"
            )
        self._calls[user] += 1
        self._long_lived.add(request.protocol)
        try:
            return await self._relay(request, user)
        finally:
            self._calls[user] -= 1
            self._long_lived.discard(request.protocol)

    async def _relay(self, request: web.Request, user: str) -> web.StreamResponse:
        """Feed the request's body to a new agent, and stream back what the agent prints."""
        command = (sys.executable, "-P", "-m", AGENT, str(self._home.path), user)
        pipe = asyncio.subprocess.PIPE
        agent = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert agent.stdin and agent.stdout
        try:
            with suppress(ConnectionError):
                async for chunk in request.content.iter_any():
                    agent.stdin.write(chunk)
                    await agent.stdin.drain()
            agent.stdin.close()
            response = web.StreamResponse()
            await response.prepare(request)
            while chunk := await agent.stdout.read(1 << 16):
                await response.write(chunk)
            await agent.wait()
            return response
        finally:
            if agent.returncode is None:
                agent.terminate()
