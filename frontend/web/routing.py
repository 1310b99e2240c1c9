"""Routes whose work is plain blocking calls, and the templates that show the results. All that is shown is escaped."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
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
    template: str
    values: dict[str, Any]
    status: int = 200


class GoTo(NamedTuple):
    path: str


class Download(NamedTuple):
    name: str
    file: BinaryIO


View = TypeVar("View", bound=Callable[[Given], Page | GoTo | Download])


def together(**calls: Callable[[], Any]) -> dict[str, Any]:
    """Most of a page's time is waiting for the factory or the schedd."""
    with ThreadPoolExecutor() as threads:
        started = {name: threads.submit(call) for name, call in calls.items()}
    return {name: future.result() for name, future in started.items()}


def _number(count: float | None) -> str:
    return "unknown" if count is None else f"{count:,}"


class Pages:
    def __init__(self, base: str, most_sent: int) -> None:
        self.routes: list[web.RouteDef] = []
        self._base, self._most_sent = base, most_sent
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("glidepool.frontend.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {
            "base": base,
            "zip": zip,
            "uses": core_hours.USES,
            "closures": attention.closures,
        }
        self._templates.filters |= {
            "duration": units.duration,
            "size": units.size,
            "counted": units.count,
        }
        self._templates.filters |= {
            "age": attention.age,
            "number": _number,
            "percent": "{:.0%}".format,
        }
        self._templates.globals["topics"] = attention.PAGES

    def route(self, method: str, path: str) -> Callable[[View], View]:
        def register(view: View) -> View:
            async def handle(request: web.Request) -> web.StreamResponse:
                return await self._answer(request, view)

            self.routes.append(web.route(method, f"{self._base}{path}", handle))
            return view

        return register

    async def _answer(
        self, request: web.Request, view: Callable[[Given], Any]
    ) -> web.StreamResponse:
        try:
            if (request.content_length or 0) > self._most_sent:
                raise GlidepoolError(
                    f"a form takes {units.size(self._most_sent >> 20)} at most; use glidepool submit"
                )
            form = await request.post()
            texts = {key: value for key, value in form.items() if isinstance(value, str)}
            files = [value for value in form.values() if isinstance(value, web.FileField)]
            result = await asyncio.to_thread(
                view, {**request.query, **texts, **request.match_info, "files": files}
            )
        except (GlidepoolError, ValueError, OSError) as error:
            status = (
                503
                if isinstance(error, FactoryDown)
                else 404
                if isinstance(error, NotFound)
                else 400
            )
            result = Page(
                "problem", {"problem": str(error), "again": request.method == "GET"}, status
            )
        if isinstance(result, GoTo):
            return web.Response(status=303, headers={"Location": f"{self._base}{result.path}"})
        if isinstance(result, Download):
            headers = {
                "Content-Disposition": f"attachment; filename*=UTF-8''{quote(result.name, errors='replace')}"
            }
            return web.Response(
                body=result.file, headers=headers, content_type="application/octet-stream"
            )
        template = self._templates.get_template(f"{result.template}.j2")
        text = await asyncio.to_thread(template.render, result.values, page=result.template)
        return web.Response(
            body=text.encode(errors="replace"),
            status=result.status,
            content_type="text/html",
            charset="utf-8",
        )
