"""HTCondor's `transfer_output_remaps`: rules such as "a = b; c = URL", which also apply to all below a folder."""

from __future__ import annotations

MOST_STEPS = 128


def parse(text: str) -> dict[str, str]:
    rules: dict[str, str] = {}
    for rule in text.replace("\\;", "\0").replace("\\=", "\1").split(";"):
        name, equals, target = (
            part.strip().replace("\0", ";").replace("\1", "=") for part in rule.partition("=")
        )
        if equals:
            rules.setdefault(name, target)
    return rules


def unparse(rules: dict[str, str]) -> str:
    def escaped(text: str) -> str:
        return text.replace(";", "\\;").replace("=", "\\=")

    return ";".join(f"{escaped(name)}={escaped(target)}" for name, target in rules.items())


def apply(rules: dict[str, str], name: str, steps: int = 0) -> str:
    """A rule's target is looked up again, as HTCondor does."""
    if not rules or steps > MOST_STEPS:
        return name
    if name in rules:
        return apply(rules, rules[name], steps + 1)
    folder, _, last = name.rpartition("/")
    return f"{apply(rules, folder, steps + 1)}/{last}" if folder and not is_url(name) else name


def is_url(name: str) -> bool:
    return "://" in name
