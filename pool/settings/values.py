"""The types of value that a setting may have, each with its check."""

import re
from ipaddress import IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from glidepool.pool import units

HOST_PATTERN = r"(?:\w[\w.-]*|\[[0-9A-Fa-f.]*:[0-9A-Fa-f:.]+\])"
"""A host where a port may follow: a name, an IPv4 address, or an IPv6 address in brackets."""


def matching(pattern: str, rule: str) -> AfterValidator:
    """Requires text to match `pattern`. `rule` completes the message "... is not"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {rule}")
        return text

    return AfterValidator(check)


def _listed(value: object) -> object:
    """Where a list is expected, a single value will do."""
    return value if isinstance(value, list | tuple) else [value]


def _absolute(path: str) -> str:
    if not (path.startswith(("/", "~/")) or "://" in path):
        raise ValueError(f"{path!r} is not a full path")
    return str(Path(path).expanduser()) if path.startswith("~/") else path


def _ip(text: str) -> str:
    """The address as it is usually written. It may be given in brackets."""
    try:
        ip = ip_address(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
    except ValueError:
        raise ValueError(f"{text!r} is not an IPv4 or IPv6 address") from None
    if isinstance(ip, IPv6Address):
        if ip.is_link_local or ip.scope_id:
            raise ValueError(f"{text!r} holds on one link only, and HTCondor cannot use it")
        ip = ip.ipv4_mapped or ip
    return str(ip)


def _name_or_ip(text: str) -> str:
    if re.fullmatch(r"\w[\w.-]{0,252}", text, re.ASCII):
        return text
    if text.count(":") < 2:
        raise ValueError(f"{text!r} is not a host name or an IP address")
    return _ip(text)


def _weight(weight: float) -> float:
    if not 1e-6 <= weight <= 1e9:
        raise ValueError("should be a number greater than 0; a cap of 0 is the way to give nothing")
    return weight


Size = Annotated[int, BeforeValidator(units.megabytes), Field(gt=0)]
Duration = Annotated[float, BeforeValidator(units.seconds), Field(gt=0)]
Count = Annotated[int, Field(strict=True, gt=0)]
Amount = Annotated[int, Field(strict=True, ge=0)]
Weight = Annotated[float, Field(strict=True), AfterValidator(_weight)]
Price = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Flag = Annotated[bool, Field(strict=True)]
Port = Annotated[int, Field(strict=True, gt=0, lt=65536)]
Line = Annotated[str, matching(r"[^\x00-\x1f]+", "one line of text")]
FullPath = Annotated[Line, AfterValidator(_absolute)]
Name = Annotated[str, matching(r"\w[\w-]{0,39}", "a name of up to 40 letters, digits, '-' and '_'")]
Host = Annotated[str, matching(r"\w[\w.-]{0,252}", "a host name or an IPv4 address")]
IP = Annotated[str, AfterValidator(_ip)]
NameOrIP = Annotated[str, AfterValidator(_name_or_ip)]
User = Annotated[str, matching(r"\w[\w.@-]{0,99}", "a user name")]
T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]


def written(default: str) -> Any:
    """A default as the settings file would spell it."""
    return Field(default=default)
