"""Who may use the dashboard: a browser that has followed the login link, from our own pages."""

import hmac
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

COOKIE = "glidepool"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """The secret of one run of the dashboard, and the check that each request has it."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(32)
        # A browser sends a host's cookies to all its ports, which other users may hold. So all
        # pages are under a random path, and our cookie goes only to that.
        self.base = f"/{secrets.token_hex(8)}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Trade the login link's token for a cookie, and refuse any request without that."""
        if request.method == "GET" and self._is_token(request.query.get("token", "")):
            path = request.rel_url.raw_path.removeprefix(self.base)
            response = web.Response(status=303, headers={"Location": f"{self.base}{path}"})
            response.set_cookie(COOKIE, self.token, path=self.base, httponly=True, samesite="Lax")
            return response
        if not self._is_token(request.cookies.get(COOKIE, "")):
            raise web.HTTPForbidden(
                text="Open the link that glidepool web printed when it started.\n"
            )
        _, _, origin_host = request.headers.get("Origin", "").partition("://")
        if request.method not in ("GET", "HEAD") and origin_host != request.host:
            raise web.HTTPForbidden(text="Only the dashboard's own pages may change anything.\n")
        return await handler(request)

    async def protect(self, request: web.Request, response: web.StreamResponse) -> None:
        """Add the security headers, which every response gets."""
        response.headers.update(HEADERS)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.token.encode())
