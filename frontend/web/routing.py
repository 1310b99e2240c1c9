"""Routes whose work is plain blocking calls, and the templates that show the results.

All that is shown is escaped.
"""

import asyncio
import io
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple, TypeVar
from urllib.parse import quote

import jinja2
from aiohttp import web

from glidepool.frontend.admin import attention
from glidepool.frontend.reports import core_hours
from glidepool.pool import units
from glidepool.pool.errors import FactoryDown, GlidepoolError, NotFound

Given = Mapping[str, Any]
"""What a request says: in its path, its query and its form."""


class Page(NamedTuple):
    """A template to show, and its variables."""

    template: str
    values: Mapping[str, object]
    status: int = HTTPStatus.OK


class GoTo(NamedTuple):
    """A redirection to another page of the dashboard."""

    path: str


class Download(NamedTuple):
    """A file for the browser to save. The response closes it."""

    name: str
    file: BinaryIO


Answer = Page | GoTo | Download
View = TypeVar("View", bound=Callable[[Given], Answer])


def text_download(name: str, text: str) -> Download:
    return Download(name, io.BytesIO(text.encode()))


class Pages:
    """The dashboard's routes, all under the path `base`. Each view runs in a thread."""

    def __init__(self, base: str, most_sent: int) -> None:
        self.routes: list[web.RouteDef] = []
        self._base = base
        self._most_sent = most_sent
        self._templates = _templates(base)

    def route(self, method: str, path: str) -> Callable[[View], View]:
        """A decorator that makes a function the view for this path."""

        def register(view: View) -> View:
            async def handle(request: web.Request) -> web.StreamResponse:
                return await self._answer(request, view)

            self.routes.append(web.route(method, f"{self._base}{path}", handle))
            return view

        return register

    async def _answer(
        self, request: web.Request, view: Callable[[Given], Answer]
    ) -> web.StreamResponse:
        try:
            answer = await asyncio.to_thread(view, await self._read(request))
        except (GlidepoolError, ValueError, OSError) as error:
            values = {"problem": str(error), "again": request.method == "GET"}
            answer = Page("problem", values, _status_of(error))
        if isinstance(answer, GoTo):
            location = f"{self._base}{answer.path}"
            return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})
        if isinstance(answer, Download):
            return _attachment(answer)
        return await self._render(answer)

    async def _read(self, request: web.Request) -> Given:
        if (request.content_length or 0) > self._most_sent:
            limit = units.size(self._most_sent // 2**20)
            raise GlidepoolError(f"a form takes {limit} at most; use glidepool submit")
        form = await request.post()
        texts = {key: value for key, value in form.items() if isinstance(value, str)}
        files = [value for value in form.values() if isinstance(value, web.FileField)]
        # The path comes after the query and the form, so that neither can override what it matched.
        return {**request.query, **texts, **request.match_info, "files": files}

    async def _render(self, page: Page) -> web.Response:
        template = self._templates.get_template(f"{page.template}.j2")
        text = await asyncio.to_thread(template.render, page.values, page=page.template)
        return web.Response(
            body=text.encode(errors="replace"),
            status=page.status,
            content_type="text/html",
            charset="utf-8",
        )


def _status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, FactoryDown):
        return HTTPStatus.SERVICE_UNAVAILABLE
    if isinstance(error, NotFound):
        return HTTPStatus.NOT_FOUND
    return HTTPStatus.BAD_REQUEST


def _attachment(download: Download) -> web.Response:
    name = quote(download.name, errors="replace")
    return web.Response(
        body=download.file,
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}"},
        content_type="application/octet-stream",
    )


def _templates(base: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("glidepool.frontend.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "base": base,
        "zip": zip,
        "uses": core_hours.USES,
        "closures": attention.closures,
        "topics": attention.PAGES,
    }
    templates.filters |= {
        "duration": units.duration,
        "size": units.size,
        "counted": units.count,
        "age": attention.age,
        "number": _number,
        "percent": "{:.0%}".format,
    }
    return templates


def _number(count: float | None) -> str:
    return "unknown" if count is None else f"{count:,}"
