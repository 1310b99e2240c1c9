"""What a job, a pilot's token and a stranger are refused, each tried on the test's own pool."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack

import classad2
import pytest
import requests

from glidepool.pool import identity
from glidepool.pool.home import Home
from glidepool.pool.queue.own_schedd import OwnSchedd
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.security.keys import Keys

from support import until
from support.lab import shared_pool, site

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


def test_a_job_sees_nothing_of_the_pilot_the_pool_or_another_job(lab):
    credential = lab.public / "token"
    credential.write_text("the site's token")
    (lab.public / "software").write_text("the owner's")
    lab.up(site(), site("ce", kind="arc", host="127.0.0.1:1", token=credential, max_cores=0))
    lab.home.path.chmod(
        0o755
    )  # so that it is the sandbox, and not a permission, that keeps root's pilots out
    lab.submit("echo mine > secret; " + lab.gated_script(), 3)
    lab.started(3)
    paths = [
        *lab.scratch.glob("*/*/tokens/pilot"),
        *lab.scratch.glob("*/*/x/*/scratch/secret"),
        lab.home.settings,
    ]
    assert len(paths) == 6
    (said,) = lab.run(
        f"""
        for path in {" ".join(map(str, paths))} ../../../tokens/pilot; do test -e $path && echo sees $path; done
        cat {credential}
        grep -l 'condor_star[t]' /proc/[0-9]*/cmdline
        ls /proc/1/root/{paths[0]} /proc/1/cwd/../../../tokens 2>/dev/null
        umount {lab.home.path} 2>/dev/null; unshare -Urm umount {lab.home.path} 2>/dev/null; ls {lab.home.path}
        cat {lab.public}/software
        """
    )
    assert said == "the owner's"


@shared_pool(site())
def test_a_job_cannot_have_the_pilots_token_sent_back_or_load_code_outside(lab):
    _, two = lab.next_tasks(2)
    script = "ln -s ../../../tokens/pilot stolen; echo data > real; ln -s real alias; "
    script += 'echo "$LD_PRELOAD|$LD_LIBRARY_PATH"'
    task = lab.submit(
        script, more="environment = \"LD_PRELOAD=/no/such.so LD_LIBRARY_PATH='/a b'\""
    )
    assert lab.outputs(task) == ["/no/such.so|/a b"]
    assert (lab.work / "alias").read_text() == "data\n"
    assert not (lab.work / "stolen").exists()
    # The loader complains once in each program that it is asked to preload into: the job's, never the wrapper.
    lab.run("", more='environment = "LD_PRELOAD=/no/such.so"')
    assert (lab.work / f"err.{two}.0").read_text().count("/no/such.so") == 1


@shared_pool(site())
def test_signals_and_exit_status_pass_through_the_sandbox(lab):
    task = lab.submit(
        "case $1 in 0) exit 42;; 1) kill -ABRT $$;; 2) kill -PIPE $$;; 3) kill -TERM $$;; esac; sleep 9",
        4,
    )
    assert [job.reason for job in lab.pool.wait(task, timeout=60).jobs] == [
        *("exit code 42", "killed by signal 6", "killed by signal 13", "killed by signal 15")
    ]
    task = lab.submit(
        f"trap 'touch {lab.public}/warned; exit' USR1; {lab.gated_script()}",
        more="kill_sig = SIGUSR1",
    )
    lab.started()
    lab.pool.remove(task)
    until((lab.public / "warned").exists)
    assert lab.site_status()["warnings"] == []


def test_a_private_pool_runs_where_a_node_allows_no_sandbox_and_says_so(lab):
    lab.up(site(kind="gated"))
    task = lab.submit("echo ran")
    (launcher,) = until(lab.queued_at)
    # A user namespace in which no further one may be made, as on a hardened node.
    forbid = 'echo 1 > /proc/sys/user/max_user_namespaces; exec unshare --map-user=65534 --map-group=65534 "$0"'
    nobody = (
        ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []
    )
    lab.launch(launcher, prefix=[*nobody, "unshare", "--map-root-user", "sh", "-c", forbid])
    assert lab.outputs(task) == ["ran"]
    assert "have no sandbox: no new namespaces" in " ".join(lab.cli("status").stdout.split())


@pytest.fixture
def as_pilot(lab, tmp_path):
    """Runs a tool with the token of the pool's first pilot, and with nothing else."""

    def run(tool, *arguments, stdin=""):
        if not (tmp_path / "token").exists():
            shutil.copy(next(lab.scratch.glob("*/*/tokens/pilot")), tmp_path / "token")
        ours = {f"_CONDOR_SEC_TOKEN_{kind}DIRECTORY": str(tmp_path) for kind in ("", "SYSTEM_")}
        ours |= {"_CONDOR_SEC_PASSWORD_DIRECTORY": "/nowhere"}
        command = lab.tools.command([lab.home.runtime / "bin" / tool, *arguments])
        return subprocess.run(
            command, env=lab.tools.environment() | ours, input=stdin, text=True, capture_output=True
        )

    return run


def test_a_pilots_token_can_only_advertise_that_pilot(lab, as_pilot):
    lab.up(site(), "[vos.cdf]\n[vos.d0]\n")
    lab.submit(lab.gated_script(), more="accounting_group = cdf")
    lab.started()
    assert as_pilot("condor_q").returncode != 0
    assert as_pilot("condor_submit", lab.submit_file(more="accounting_group = cdf")).returncode != 0
    assert len(lab.pool.queue()) == 1

    real = classad2.parseOne(
        lab.tools.run("condor_status", "-constraint", "PartitionableSlot", "-long").stdout
    )
    tag = real["GlidepoolPilot"]
    claims = {
        "pilot": {"GlidepoolPilot": "another"},
        "name": {"Name": "name@another@vm"},
        "site": {"GlidepoolSite": "there", "GlidepoolPlace": "there/vm"},
        "vo": {"GlidepoolVO": "d0"},
        "expression": {"GlidepoolVO": classad2.ExprTree('TARGET.GlidepoolVO ?: "cdf"')},
        "honest": {},
    }
    for name, changes in claims.items():
        ad = classad2.ClassAd(
            {**{key: real.lookup(key) for key in real}, "Name": f"{name}@{tag}@vm", **changes}
        )
        as_pilot("condor_advertise", "UPDATE_STARTD_AD", "-", stdin=ad.printOld())

    def names():
        return {
            name.partition("@")[0]
            for name in lab.tools.run("condor_status", "-af", "Name").stdout.split()
        }

    until(lambda: "honest" in names())
    assert names() & claims.keys() == {"honest"}


def test_a_pilots_token_gets_no_job_after_the_pilot_ends(lab):
    lab.up(site(max_cores=2, linger="1 s"))
    task = lab.submit(lab.gated_script())
    lab.started()
    (folder,) = lab.scratch.glob("*/*")
    thief = lab.public / "thief"
    shutil.copytree(folder, thief, ignore=shutil.ignore_patterns("dir_*", "procd_pipe*", "stager"))
    lab.release()
    lab.outputs(task)
    (row,) = until(lambda: lab.rows(state="ended"))
    lab.cli("site", "pause", "here")
    until(lambda: row["tag"] in (lab.home.condor / "barred").read_text())
    lab.stop_factory()  # or it would withdraw the thief's slot at once
    config = (thief / "condor_config").read_text().replace(str(folder), str(thief))
    (thief / "condor_config").write_text(config + "USER_JOB_WRAPPER =\n")
    lab.submit()
    command = lab.tools.command([thief / "bin/condor_startd", "-f"])
    with subprocess.Popen(command, env={"CONDOR_CONFIG": str(thief / "condor_config")}) as startd:
        try:
            assert lab.slot()["GlidepoolPilot"] == row["tag"]
            log = lab.home.condor / "log/NegotiatorLog"
            cycles = log.read_text().count("Finished Negotiation")
            until(
                lambda: (
                    OwnSchedd(Schedd(lab.tools), "").negotiate()
                    or log.read_text().count("Finished Negotiation") > cycles + 5
                )
            )
        finally:
            startd.kill()
    assert lab.tools.run("condor_q", "-af", "NumJobStarts", "JobStatus").stdout.split() == [
        "0",
        "1",
    ]
    for process in lab.processes():
        if str(thief) in str(process.cmdline()):
            process.kill()


def test_the_signing_key_is_rotated_and_no_job_stops(lab, as_pilot):
    lab.up(site())
    task = lab.submit(lab.gated_script())
    lab.started()
    assert as_pilot("condor_status").returncode == 0
    lab.cli("rotate-key")
    assert lab.run("echo new") == ["new"]
    lab.release()
    lab.outputs(task)
    assert len(lab.pool.history(task)[0].attempts) == 1
    until(lambda: [key.name for key in lab.home.condor.glob("passwords.d/*")] == ["glidepool-2"])
    until(lambda: as_pilot("condor_status").returncode != 0)
    assert lab.run("echo still") == ["still"]


def test_the_gateway_refuses_what_no_pilot_would_send_and_stalls_for_nobody(lab):
    lab.up(site(kind="gated"))
    task = lab.submit("echo ran")
    (launcher,) = until(lab.queued_at)
    port = identity.recall(lab.home).gateway_port
    caller = {"tag": launcher.stem, "secret": "0" * 64, "instance": "0" * 32, "node": "n"}

    def status(verb, body):
        return requests.post(
            f"https://127.0.0.1:{port}/pilot/{verb}", data=body, verify=False, timeout=10
        ).status_code

    assert status("hello", b"x" * 100_000) == 413
    assert status("hello", iter([b"x" * 100_000])) == 413
    assert {
        status("hello", body) for body in (b"", b"[", b"[" * 50_000, b'{"tag": 1}', b"\xff")
    } == {400}
    assert status("hello", json.dumps(caller)) == 403
    with (
        requests.Session() as session
    ):  # one connection, or a busy machine would not ask fast enough
        url = f"https://127.0.0.1:{port}/pilot/hello"
        until(
            lambda: (
                429
                in {
                    session.post(url, json=caller, verify=False, timeout=10).status_code
                    for _ in range(60)
                }
            )
        )

    with ExitStack() as stack:
        tls = ssl._create_unverified_context()
        for _ in range(50):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            slow = stack.enter_context(
                tls.wrap_socket(socket.create_connection(("127.0.0.1", port)))
            )
            slow.sendall(b"POST /pilot/hello HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n{")
        lab.launch(launcher, env={"GLIDEPOOL_NODE": 'n"\n$(HOME) <b>\x1b[2J'})
        assert lab.outputs(task) == ["ran"]
    assert lab.pool.history()[0].node == "n____HOME___b___2J"
    caller["secret"] = Keys(lab.home, "").secret(launcher.stem)
    until(
        lambda: status("hello", json.dumps(caller)) == 403
    )  # the right secret, but it has been used


def test_a_tampered_payload_or_a_wrong_certificate_runs_nothing(lab, tmp_path):
    lab.up(site(kind="gated", cores=1), f'[[checks]]\nname = "x"\nrun = "touch {lab.public}/ran"\n')
    lab.submit(count=2)
    until(lambda: len(lab.queued_at()) == 2)
    fooled, tampered = lab.queued_at()
    other = Keys(Home(tmp_path), "other").certificate.read_text().replace("\n", "\\\\n")
    text = re.sub(
        "-----BEGIN CERTIFICATE.*END CERTIFICATE-----", lambda _: other, fooled.read_text()
    )
    assert lab.launch(fooled, text).wait(30) == 1
    assert "its certificate is not the pool's" in fooled.with_suffix(".out").read_text()

    with (lab.home.runtime / "pilot.tar.gz").open("r+b") as payload:
        payload.seek(1 << 20)
        payload.write(b"tampered")
    assert lab.launch(tampered).wait(30) == 1
    assert "SHA-256" in lab.failure()["message"]
    assert not (lab.public / "ran").exists()
