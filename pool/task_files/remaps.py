"""HTCondor's `transfer_output_remaps`: rules such as "a = b; c = URL".

A rule for a folder also applies to all that is below it.
"""

from __future__ import annotations

MOST_STEPS = 128


def parse(text: str) -> dict[str, str]:
    """The target of each name. Of two rules for one name, the first counts."""
    rules: dict[str, str] = {}
    # Escaped separators are kept as control characters while the text is split.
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
    """Where the rules send `name`. A rule's target is looked up again, as HTCondor does."""
    if not rules or steps > MOST_STEPS:
        return name
    if name in rules:
        return apply(rules, rules[name], steps + 1)
    folder, _, last = name.rpartition("/")
    if not folder or is_url(name):
        return name
    return f"{apply(rules, folder, steps + 1)}/{last}"


def is_url(name: str) -> bool:
    return "://" in name
