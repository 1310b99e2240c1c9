"""Who may use the dashboard: a browser that has followed the login link, and then only from our own pages."""

import hmac
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

COOKIE = "glidepool"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(32)
        # A browser sends a host's cookies to all its ports, which other users may hold. Ours goes only to this path.
        self.base = f"/{secrets.token_hex(8)}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "GET" and self._is_token(request.query.get("token", "")):
            path = request.rel_url.raw_path.removeprefix(self.base)
            response = web.Response(status=303, headers={"Location": f"{self.base}{path}"})
            response.set_cookie(COOKIE, self.token, path=self.base, httponly=True, samesite="Lax")
            return response
        if not self._is_token(request.cookies.get(COOKIE, "")):
            raise web.HTTPForbidden(
                text="Open the link that glidepool web printed when it started.\n"
            )
        origin = request.headers.get("Origin", "").partition("://")[2]
        if request.method not in ("GET", "HEAD") and origin != request.host:
            raise web.HTTPForbidden(text="Only the dashboard's own pages may change anything.\n")
        return await handler(request)

    async def protect(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.token.encode())
