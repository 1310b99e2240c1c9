"""A live pool whose ledger is in PostgreSQL. `make test-sites` runs the ledger's own tests there too."""

import shutil

from glidepool.frontend.api import Over

from support import until
from support.lab import site


def test_a_pool_moves_to_postgresql_outlasts_its_restart_and_is_restored_into_another(
    lab, postgresql
):
    lab.up(site())
    (lab.work / "in").mkdir()
    (lab.work / "in/é").write_text("data\n")
    lab.pool.data.add("set", "in")
    lab.run()
    datasets, history = lab.pool.data.all(), lab.pool.history()
    lab.pool.down()

    lab.up(f'[pool]\nledger = "{postgresql.database()}"\n', site())
    assert (lab.home.ledger.exists(), lab.pool.data.all(), lab.pool.history()) == (
        False,
        datasets,
        history,
    )
    postgresql.stop()
    task = lab.pool.submit(lab.submit_file("exit $1", 2)).task
    until(lambda: "ledger" in str(lab.pool.status()["problems"]))
    assert (
        lab.pool.status()["pilots"],
        "cannot open the ledger" in lab.cli("doctor", status=1).stdout,
    ) == ([], True)
    assert (
        [row.waiting for row in lab.pool.tasks().tasks],
        lab.site_status()["unreachable"] or None,
    ) == ([2], None)
    assert "the ledger fails: " in lab.cli("history", status=1).stderr
    postgresql.start()
    merged = lab.pool.run(["cat"], over=Over("set", merge="cat", merge_output="all")).task
    lab.pool.wait(task, merged, timeout=120)
    assert ((lab.work / "all").read_text(), lab.pool.past().causes[0]["first"]) == (
        "data\n",
        f"{task}.1",
    )
    assert lab.json("report")["total"]["startup"] > 0
    assert lab.pool.load(3600)["series"]
    history = lab.pool.history()
    lab.stop_factory()
    assert lab.pool.history() == history

    lab.cli("backup", "saved.tgz")
    lab.up()
    lab.run()
    lab.pool.down()
    settings = lab.home.settings.read_text()
    shutil.rmtree(lab.home.path)
    lab.configure(settings)
    assert "another pool's ledger" in lab.cli("up", status=1).stderr
    shutil.rmtree(lab.home.path)
    lab.cli("restore", "saved.tgz")
    assert "or a newer ledger" in lab.cli("up", status=1).stderr
    lab.up(f'[pool]\nledger = "{postgresql.database()}"\n', site())
    assert lab.pool.data.all() == datasets
    assert lab.pool.history() == history
