"""Calls and answers on their way through JSON, and the factory's checks on them. No socket is used."""

import json
import os
from datetime import UTC, datetime

import pytest
from msgspec import inspect

from glidepool.factory.control import server
from glidepool.factory.protocol import calls, dataset_calls, wire
from glidepool.factory.protocol.wire import Call, Router
from glidepool.frontend import calls as frontend_calls
from glidepool.pool import errors
from glidepool.pool.errors import GlidepoolError

OPERATOR = os.getuid()
STRANGER = OPERATOR + 1
# It begins with name= since some texts must be assignments.
ODD_NAME = os.fsdecode(b"name=caf\xe9 \xff\n\r\n\r\n\x00\"'\\ \xf0\x9f\x92\xa5")
CALLS = [
    kind
    for module in (calls, dataset_calls, frontend_calls)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Call) and kind.__module__ == module.__name__
    if not kind.__parameters__  # Those that are still generic are only bases.
]
_PLAIN_EXAMPLES = {
    inspect.NoneType: None,
    inspect.BoolType: True,
    inspect.IntType: 1 << 40,
    inspect.FloatType: 0.1,
    inspect.StrType: ODD_NAME,
    inspect.AnyType: ODD_NAME,
    inspect.BytesType: bytes(range(256)),
    inspect.DateTimeType: datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
}


def example(kind):
    """A value of a type as msgspec describes it, with every field filled and odd bytes in all text."""
    match kind:
        case inspect.UnionType():
            return example(next(t for t in kind.types if not isinstance(t, inspect.NoneType)))
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.EnumType():
            return list(kind.cls)[-1]
        case inspect.ListType():
            return [example(kind.item_type)]
        case inspect.VarTupleType():
            return (example(kind.item_type),)
        case inspect.TupleType():
            return tuple(map(example, kind.item_types))
        case inspect.DictType():
            return {example(kind.key_type): example(kind.value_type)}
        case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
            return kind.cls(**{field.name: example(field.type) for field in kind.fields})
        case inspect.TypedDictType():
            return {field.name: example(field.type) for field in kind.fields}
    return _PLAIN_EXAMPLES[type(kind)]


def ask(handler, call, caller=OPERATOR):
    answer = server.answer(Router([handler]), wire.encode_call(call), caller)
    return wire.decode_answer(call, answer)


def failing_with(error):
    def ping(call: calls.Ping) -> None:
        raise error

    return ping


@pytest.mark.parametrize("kind", CALLS, ids=lambda kind: kind.__name__)
def test_every_call_and_its_result_arrive_as_they_were_sent_with_any_bytes_in_names(kind):
    call = example(inspect.type_info(kind))
    line = wire.encode_call(call)
    assert line.count(b"\n") == 1
    assert wire.decode_call(line) == call
    (result_type,) = kind.__orig_bases__[0].__args__
    result = example(inspect.type_info(result_type))
    assert wire.decode_answer(call, wire.encode_result(result)) == result


@pytest.mark.parametrize(
    "kind",
    [errors.NotFound, errors.Replaced, errors.LedgerDown, errors.FactoryDown, errors.FactoryFrozen],
)
def test_an_error_that_callers_tell_apart_keeps_its_class_and_its_words(kind):
    with pytest.raises(kind) as raised:
        ask(failing_with(kind(ODD_NAME)), calls.Ping())
    assert str(raised.value) == ODD_NAME


def test_a_fault_of_the_factory_is_logged_and_arrives_as_a_plain_error(caplog):
    with pytest.raises(GlidepoolError, match="failed to answer") as raised:
        ask(failing_with(KeyError("oops")), calls.Ping())
    assert type(raised.value) is GlidepoolError
    assert "KeyError" in caplog.text


@pytest.mark.parametrize("version", [None, wire.VERSION - 1, wire.VERSION + 1])
def test_a_call_of_another_version_is_refused_as_that_even_if_it_is_unknown(version):
    sent = json.dumps({"version": version, "call": "Unheard"}).encode()
    with pytest.raises(errors.OtherVersion):
        wire.decode_answer(calls.Ping(), server.answer(Router([]), sent, OPERATOR))


@pytest.mark.parametrize(
    "sent",
    [
        [],
        {"version": wire.VERSION},
        {"version": wire.VERSION, "call": "Unheard", "arguments": {}},
        {"version": wire.VERSION, "call": "GetLoad", "arguments": {}},
        {"version": wire.VERSION, "call": "GetLoad", "arguments": {"seconds": "many"}},
    ],
)
def test_a_malformed_call_is_refused(sent):
    with pytest.raises(GlidepoolError, match="malformed"):
        wire.decode_call(json.dumps(sent).encode())


def test_a_call_for_the_operator_is_carried_out_for_nobody_else():
    resumed = []

    def resume(call: calls.ResumeSite) -> None:
        resumed.append(call.site)

    with pytest.raises(GlidepoolError, match="only the pool's operator"):
        ask(resume, calls.ResumeSite("by a stranger"), STRANGER)
    ask(resume, calls.ResumeSite("by the operator"), OPERATOR)
    assert resumed == ["by the operator"]


def test_a_handler_is_told_who_calls_and_gets_only_its_own_call():
    def metrics(call: calls.GetMetrics, caller: int) -> str:
        return f"for {caller}"

    assert ask(metrics, calls.GetMetrics(), STRANGER) == f"for {STRANGER}"
    with pytest.raises(GlidepoolError, match="Ping cannot be asked here"):
        ask(metrics, calls.Ping())


def test_a_handler_with_the_wrong_result_is_refused_at_the_start():
    def metrics(call: calls.GetMetrics) -> int:
        return 0

    with pytest.raises(TypeError, match="does not return what GetMetrics expects"):
        Router([metrics])


def test_a_refused_submission_arrives_with_its_parts():
    sent = errors.NotQueued("run", "Nothing is queued.", can_force=True)
    with pytest.raises(errors.NotQueued) as raised:
        wire.decode_answer(calls.GetStatus(), wire.encode_error(sent))
    assert (raised.value.source, raised.value.problem) == ("run", "Nothing is queued.")
    assert str(raised.value) == "run: Nothing is queued. To queue it anyway, add --force"
