"""Where a job can run or a file can lie: a whole site, or one of its nodes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple


class SiteOrNode(NamedTuple):
    """Its text, in job ads, the catalogue and messages, is "site" or "site/node"."""

    site: str
    node: str = ""

    @classmethod
    def parse(cls, text: str) -> "SiteOrNode":
        site, _, node = text.partition("/")
        return cls(site, node)

    def __str__(self) -> str:
        return f"{self.site}/{self.node}" if self.node else self.site

    def __bool__(self) -> bool:
        return bool(self.site)

    def covers(self, site: str, node: str) -> bool:
        """Whether this is that node, or its whole site."""
        return self.site == site and self.node in ("", node)


NO_PLACE = SiteOrNode("")
"""The only place that is false."""


@lru_cache(4096)  # a dataset's files have few different lists
def parse_list(text: str) -> tuple[SiteOrNode, ...]:
    return tuple(SiteOrNode.parse(word) for word in text.split(",") if word)


def list_text(places: Iterable[SiteOrNode]) -> str:
    """The places between commas, sorted, so that equal sets give equal text."""
    return ",".join(sorted(str(place) for place in places if place))
