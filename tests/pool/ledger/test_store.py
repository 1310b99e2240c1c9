"""The ledger on a real SQLite file, and in `make test-sites` on PostgreSQL."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from glidepool.pilot.endings import Ending
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import copying, database, schema
from glidepool.pool.ledger.records import Node, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources


def pilot(tag):
    return Pilot(tag, "site", "vo", Resources(4, 8192, 1000, 1), walltime=3600, created=1)


def test_the_migrations_give_the_schema_that_the_code_uses(open_ledger):
    with open_ledger().engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@contextmanager
def older(ledger_place, version):
    """Gives a function that runs SQL on a new ledger of that version."""
    config = Config()
    config.set_main_option("script_location", "glidepool.pool.ledger:migrations")
    url = (
        f"sqlite:///{ledger_place}"
        if isinstance(ledger_place, Path)
        else ledger_place.replace(":", "+psycopg:", 1)
    )
    with create_engine(url).begin() as config.attributes["connection"]:
        command.upgrade(config, version)
        yield config.attributes["connection"].exec_driver_sql


def test_a_ledger_of_the_first_version_opens_whole(ledger_place, open_ledger):
    with older(ledger_place, "1") as write:
        write("insert into pauses values ('site', 'repairs')")
        write(
            "insert into attempts values (7, 0, 1, 'vo', 'alice', 'site', 'n', 'p', 10, 20, 3, 'application', '')"
        )
    ledger = open_ledger()
    (attempt,) = ledger.attempts.latest(9)
    assert (ledger.pauses, attempt.task, attempt.user, attempt.exit_code) == (
        {"site": "repairs"},
        7,
        "alice",
        3,
    )


def test_a_ledger_of_the_fifth_version_opens_whole_and_tells_dagman_from_its_jobs(
    ledger_place, open_ledger
):
    with older(ledger_place, "5") as write:
        write(
            "insert into tasks values (1, 'vo', 'alice', 'a.dag', 1, 1, 0), (3, 'vo', 'alice', 'x', 1, 0, 0)"
        )
        jobs = 'cluster, number, task, state, vo, "user", command, reason, output, error, step, dag_node, site'
        write(
            f"""insert into jobs ({jobs}) values
            (1, 0, 1, 'succeeded', 'vo', 'alice', 'a.dag', '', '/w/a.dag.lib.out', '/w/a.dag.lib.err', '', '', null),
            (2, 0, 1, 'failed', 'vo', 'alice', 'node', 'exit code 1', '', '', '', 'A', 'site'),
            (3, 0, 3, 'succeeded', 'vo', 'alice', 'x', '', '', '/w/my.lib.err', '', '', 'site')"""
        )
        attempts = 'task, number, run, vo, "user", site, node, pilot, start, reason'
        for run in (1, 2):
            write(
                f"insert into attempts ({attempts}) values (3, 0, {run}, 'vo', 'alice', 'site', 'n', 'p', 1, '')"
            )
    jobs = open_ledger().jobs
    assert [(task.succeeded, task.failed, task.dag) for task in jobs.tasks()] == [
        (0, 1, "succeeded"),
        (1, 0, ""),
    ]
    assert [(job.id, job.starts) for job in jobs.find([], attempts=False)] == [
        ("2.0", 0),
        ("3.0", 2),
    ]


def test_everything_is_there_after_a_restart(open_ledger):
    before = open_ledger()
    before.add([pilot("a"), pilot("b")])
    before.apply(Change("a", Event.HELLO))
    before.apply(Change("a", Event.ENROL, {"granted": Resources(2, 1, 1)}))
    before.apply(Change("b", Event.CANCEL, {"ending": Ending.CHECK, "detail": "why"}))
    before.apply(Change("b", Event.SITE_DROPPED))
    before.save_nodes([Node("site", "n", "old", 1)])
    before.save_nodes([Node("site", "n", "new", 2)])
    after = open_ledger()
    assert (after.live(), after.recent("site"), after.nodes()) == (
        before.live(),
        before.recent("site"),
        before.nodes(),
    )
    assert (after.get("a").granted.cores, after.recent("site")[0].ending) == (2, Ending.CHECK)


def test_of_a_start_and_a_cancellation_only_the_first_holds(open_ledger):
    ledger = open_ledger()
    ledger.add([pilot("a")])
    assert ledger.apply(Change("a", Event.HELLO))
    assert not ledger.apply(Change("a", Event.CANCEL))
    assert ledger.get("a").state is State.STARTING


def test_a_ledger_that_cannot_be_read_is_left_alone(tmp_path):
    Ledger(tmp_path / "newer")
    with closing(sqlite3.connect(tmp_path / "newer")) as connection, connection:
        connection.execute("update alembic_version set version_num = '999'")
    with pytest.raises(GlidepoolError, match="newer glidepool"):
        Ledger(tmp_path / "newer")
    (tmp_path / "broken").write_text("not a database" * 100)
    with pytest.raises(GlidepoolError, match="cannot open the ledger"):
        Ledger(tmp_path / "broken")
    assert (tmp_path / "broken").read_text() == "not a database" * 100


def test_any_text_that_a_node_says_can_be_kept(open_ledger):
    ledger = open_ledger()
    ledger.add([pilot("a")])
    ledger.apply(Change("a", Event.NOTE, {"detail": "é\0💥"}))
    assert open_ledger().get("a").detail[::2] == "é💥"


def test_a_ledger_moves_whole_and_never_back_to_an_older_copy(ledger_place, open_ledger, tmp_path):
    first, last = str(tmp_path / "first"), str(tmp_path / "last")
    with closing(ledger := Ledger(first)):
        ledger.add([pilot("a")])
    copying.move(first, str(ledger_place))
    assert open_ledger().live() == [pilot("a")]
    open_ledger().add([later := replace(pilot("b"), created=2)])
    with pytest.raises(GlidepoolError, match="holds an older or a newer ledger"):
        copying.move(str(ledger_place), f"{first}.moved")
    copying.move(str(ledger_place), last)
    assert Ledger(last).live() == [pilot("a"), later]


def test_a_copy_is_in_the_ledgers_own_version_and_leaves_it_there(ledger_place, tmp_path):
    with older(ledger_place, "5") as write:
        write("insert into pauses values ('site', 'repairs')")
    copying.copy(ledger_place, tmp_path / "copy")
    for place in (ledger_place, tmp_path / "copy"):
        with database.reading(place) as (_, version):
            assert version == "5"
    assert Ledger(tmp_path / "copy").pauses == {"site": "repairs"}
