"""Calls and answers as JSON. A command uses this with the factory, and with a pool on another machine.

A call is a struct whose class says what the answer is. Both are checked against their types on arrival.
"""

import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, get_args, get_type_hints

import msgspec

from glidepool.pool import errors
from glidepool.pool.errors import GlidepoolError

VERSION = 2
"""Raise it when a call or an answer changes in a way that the last release would misread."""
Result = TypeVar("Result")

_CALLS: dict[str, type["Call[Any]"]] = {}
_ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.NotFound,
        errors.Replaced,
        errors.LedgerDown,
        errors.FactoryDown,
        errors.FactoryFrozen,
        errors.OtherVersion,
    )
}
"""The errors that callers tell apart. Any other arrives as a plain GlidepoolError."""


class Call(msgspec.Struct, Generic[Result], frozen=True):
    """A question or an order. On the wire it goes by the name of its class."""

    is_for_operator: ClassVar[bool] = False
    """Whether the factory takes it only from the account that runs the pool."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CALLS[cls.__name__] = cls


class Answerer(Protocol):
    """Whatever a call can be put to."""

    def ask(self, call: Call[Result]) -> Result: ...


class _Handler(NamedTuple):
    """A function that answers one kind of call."""

    answer: Callable[..., object]
    wants_caller: bool


class Router:
    """Passes each call to the function whose first parameter is of its class.

    A function with a second parameter gets the caller's user id there.
    """

    def __init__(self, functions: Iterable[Callable[..., object]]) -> None:
        self._handlers: dict[type, _Handler] = {}
        for function in functions:
            first, *others = inspect.signature(function).parameters
            hints = get_type_hints(function)
            kind = hints[first]
            if hints["return"] != _result_type(kind):
                raise TypeError(f"{function.__name__} does not return what {kind.__name__} expects")
            self._handlers[kind] = _Handler(function, wants_caller=bool(others))

    def handles(self, call: Call[Any]) -> bool:
        return type(call) in self._handlers

    def answer(self, call: Call[Result], caller: int) -> Result:
        if not self.handles(call):
            raise GlidepoolError(f"{type(call).__name__} cannot be asked here")
        answer, wants_caller = self._handlers[type(call)]
        result: Any = answer(call, caller) if wants_caller else answer(call)
        return result  # type: ignore[no-any-return]


def encode_call(call: Call[Any]) -> bytes:
    return _line({"version": VERSION, "call": type(call).__name__, "arguments": call})


def decode_call(text: bytes) -> Call[Any]:
    try:
        sent = json.loads(text)
        if sent.get("version") != VERSION:
            raise errors.OtherVersion(
                "the pool runs another release of glidepool than you do. Install the same one"
            )
        call: Call[Any] = msgspec.convert(sent["arguments"], _CALLS[sent["call"]])
        return call
    except (ValueError, TypeError, KeyError, AttributeError, msgspec.ValidationError) as error:
        raise GlidepoolError(f"a malformed call: {error}") from error


def encode_result(result: object) -> bytes:
    return _line({"result": result})


def encode_error(error: Exception) -> bytes:
    answer: dict[str, object] = {"error": str(error), "kind": type(error).__name__}
    if isinstance(error, errors.NotQueued):
        answer["not_queued"] = [error.source, error.problem, error.can_force]
    return _line(answer)


def decode_answer(call: Call[Result], text: bytes) -> Result:
    """The call's result. If the answer is an error, that is raised."""
    answer = json.loads(text)
    if "not_queued" in answer:
        raise errors.NotQueued(*answer["not_queued"])
    if "error" in answer:
        raise _ERRORS.get(answer.get("kind"), GlidepoolError)(answer["error"])
    result: Result = msgspec.convert(answer["result"], _result_type(type(call)))
    return result


def _line(message: object) -> bytes:
    """The standard library writes it, since file names may hold bytes that are no UTF-8."""
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def _result_type(kind: Any) -> Any:
    (result,) = get_args(kind.__orig_bases__[0])
    return result
