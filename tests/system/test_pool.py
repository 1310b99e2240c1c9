"""Starting, stopping and guarding a pool."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from glidepool.frontend.api import GlidepoolError
from glidepool.pool import identity
from glidepool.pool.condor import daemons
from glidepool.pool.security.keys import Keys

from support import until
from support.lab import GLIDEPOOL, site


def test_jobs_survive_down_and_up(lab):
    lab.up(site(max_cores=2))
    task = lab.submit(lab.gated_script() + "; echo $1", 3)
    lab.started(2)
    assert "--drain" in lab.cli("down", status=1).stderr
    lab.cli("down", "--now")
    assert not lab.leftovers()
    assert "glidepool up" in lab.cli("q", status=1).stderr
    lab.release()
    lab.up()
    assert lab.outputs(task) == ["0", "1", "2"]
    assert [[a.exit_code for a in job.attempts] for job in lab.pool.history()] == [
        [None, 0],
        [None, 0],
        [0],
    ]


def test_drain_lets_running_jobs_finish_and_starts_no_more(lab):
    lab.up(site(max_cores=2))
    lab.submit(lab.gated_script(), 4)
    lab.started(2)
    with subprocess.Popen([GLIDEPOOL, "down", "--drain"]) as down:
        until(lambda: "Retiring" in lab.tools.run("condor_status").stdout)
        lab.release()
        assert down.wait(60) == 0
    assert not lab.leftovers()
    assert [(job.state, len(job.attempts)) for job in lab.pool.history()] == [("succeeded", 1)] * 2


def test_killing_the_factory_disturbs_no_job(lab):
    lab.up(site())
    task = lab.submit(lab.gated_script(), 2)
    lab.started(2)
    lab.stop_factory(signal.SIGKILL)
    assert lab.states() == ["running", "running"]
    later = lab.submit("echo later")
    with subprocess.Popen([GLIDEPOOL, "factory"]) as factory:
        try:
            assert lab.outputs(later) == ["later"]
            assert "already runs" in lab.cli("factory", status=1).stderr
        finally:
            factory.terminate()
    assert factory.returncode == 0
    lab.release()
    lab.outputs(task)
    assert [len(job.attempts) for job in lab.pool.history(task)] == [1, 1]
    lab.cli("down")  # with no factory, and pilots to dismiss
    assert not lab.leftovers()


def test_up_mends_a_pool_whose_master_was_killed(lab):
    lab.up(site())
    lab.submit(more="hold = true")
    master = daemons.master(lab.home)
    master.kill()
    until(lambda: not daemons.alive(master))
    lab.up()
    assert lab.states() == ["held"]


def test_bad_settings_leave_the_last_good_ones_in_use(lab):
    lab.up(site())
    lab.configure(site(max_core=8))
    until(lambda: "did you mean 'max_cores'" in str(lab.pool.status()["problems"]))
    assert lab.run("echo fine") == ["fine"]
    lab.stop_factory()
    lab.cli("down")
    assert not lab.leftovers()
    assert "sites.here: unknown key 'max_core'" in lab.cli("up", status=1).stderr
    assert not lab.leftovers()


def test_a_port_that_is_taken_is_named(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for key in ("port", "gateway_port"):
            lab.configure(f"[pool]\n{key} = {taken.getsockname()[1]}\n", site())
            lab.home.identity.unlink(missing_ok=True)
            with pytest.raises(GlidepoolError, match=rf"set pool\.{key} "):
                lab.up()
            assert not lab.leftovers()


def test_two_pools_share_a_machine_and_a_folder_may_have_any_name(make_lab):
    first = make_lab()
    first.up(site())
    second = make_lab(home="my pool é$x/" + "deep/" * 30)
    second.up(site())
    assert second.run("echo second") == ["second"]
    assert first.pool.history() == []


def test_everything_listens_on_loopback_and_wants_a_token(lab, tmp_path):
    lab.up(site())
    lab.submit(lab.gated_script())
    lab.started()
    ours = {process.pid for process in lab.processes()}
    sockets = [
        c for c in psutil.net_connections() if c.pid in ours and c.status in ("LISTEN", "NONE")
    ]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    assert "AES" in lab.tools.run("condor_ping", "-table", "-type", "schedd", "WRITE").stdout

    def ask(*command, token=""):
        (tmp_path / "token").write_text(token)
        (tmp_path / "token").chmod(0o600)
        ours = {
            "_CONDOR_SEC_TOKEN_DIRECTORY": str(tmp_path),
            "_CONDOR_SEC_PASSWORD_DIRECTORY": "/nowhere",
        }
        ours["_CONDOR_SEC_DEFAULT_AUTHENTICATION_METHODS"] = "IDTOKENS,FS,ANONYMOUS,CLAIMTOBE"
        command = [lab.home.runtime / "bin" / command[0], *command[1:]]
        return subprocess.run(
            command, env=lab.tools.environment() | ours, capture_output=True
        ).returncode

    name = identity.recall(lab.home).name
    pilots = Keys(lab.home, name).token(f"x@pilot.{name}", ["ADVERTISE_STARTD"])
    assert ask("condor_q", token=next(lab.home.condor.glob("tokens.d/*")).read_text()) == 0
    assert ask("condor_q") != 0
    assert ask("condor_status") != 0
    assert ask("condor_q", token=pilots) != 0


def test_no_secret_is_in_arguments_logs_or_a_jobs_environment(lab):
    lab.up(site())
    task = lab.submit(lab.gated_script() + "; env; cat .machine.ad .job.ad")
    lab.started()
    secrets = [
        Keys(lab.home, "").secret(lab.rows()[0]["tag"]),
        next(lab.scratch.glob("*/*/tokens/pilot")).read_text().strip().rpartition(".")[2],
    ]
    shown = [" ".join(process.cmdline()) + str(process.environ()) for process in lab.processes()]
    lab.release()
    logs = [
        lab.home.factory_log,
        *lab.home.condor.glob("log/*Log"),
        *lab.scratch.glob("*/*/log/*Log*"),
    ]
    shown += lab.outputs(task) + [log.read_text() for log in logs]
    assert not [text for text in shown for secret in secrets if secret in text]


def test_pilots_never_run_as_root(lab):
    lab.up(site())
    assert lab.run("id -u") == [str(os.getuid() or 65534)]
    assert psutil.Process(int(lab.rows()[0]["site_id"])).uids().real != 0


def test_the_demo_tells_its_story_and_leaves_nothing(lab):
    """As root, it runs where user namespaces are forbidden, as they are in many containers."""
    command = [GLIDEPOOL, "demo"]
    env = dict(os.environ)
    if os.getuid() == 0:
        (lab.work / "unshare").write_text(
            "#!/bin/sh\necho 'unshare: Operation not permitted' >&2\nexit 1\n"
        )
        (lab.work / "unshare").chmod(0o755)
        env["PATH"] = f"{lab.work}:{env['PATH']}"
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "176,302 primes below 2,400,000" in done.stdout
    assert "south-1 is banned: check 'software' failed" in " ".join(done.stdout.split())
    assert "north-3 is" in done.stdout
    assert not lab.leftovers()
