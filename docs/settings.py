"""Prints docs/settings.md from the settings' own classes."""

import json
from importlib.metadata import entry_points
from typing import get_args

from glidepool.pool import settings

HEAD = """# Settings

`glidepool.toml` in `$GLIDEPOOL_HOME`. Sizes and times need a unit: `"2 GB"`, `"500 MB"`, `"12 h"`, `"45 s"`. Where a
list is expected, a single value will do. `make docs` writes this page from the code."""


def table(
    title: str, section: type[settings.Section], without: type[settings.Section] | None = None
) -> str:
    rows, per_vo = [], section.model_fields.get("per_vo")
    own = getattr(get_args(per_vo.annotation)[1], "model_fields", ()) if per_vo else ()
    for key, field in section.model_fields.items():
        if without and key in without.model_fields:
            continue
        unset = field.default in (None, (), {})
        default = (
            "required" if field.is_required() else "" if unset else f"`{json.dumps(field.default)}`"
        )
        rows.append(
            f"| `{key}`{('*' if key in own else '')} | {default} | {' '.join((field.description or '').split())} |"
        )
    return "\n".join([f"\n## {title}\n", "| Key | Default | Meaning |", "|---|---|---|", *rows])


def page() -> str:
    kinds = [
        kind
        for kind in entry_points(group="glidepool.sites")
        if kind.module.startswith("glidepool.")
    ]
    tables = [
        table("`[pool]`", settings.PoolSettings),
        table("`[pool.existing]`", settings.ExistingPool),
        table("`[vos.NAME]`", settings.VO),
        table("`[vos.NAME.groups.NAME]`", settings.Group),
        table("`[costs]`", settings.Costs),
        table("`[[checks]]`", settings.Check),
        table("`[sites.NAME]`, of any kind", settings.Site),
        *(
            table(f'`kind = "{kind.name}"`', kind.load().Settings, settings.Site)
            for kind in sorted(kinds)
        ),
    ]
    return "\n".join([HEAD, *tables])


if __name__ == "__main__":
    print(page())
