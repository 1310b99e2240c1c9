"""Pools for more than one person: installed by root, or there already."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from glidepool.frontend.api import GlidepoolError, Needs, Pool
from glidepool.pool.security import unix_accounts

from support import until
from support.lab import site
from support.services import account, daemon

DEPLOY = Path(__file__).parents[2] / "deploy"
# Our Python may be where only root can read it, so glidepool is loaded first and the account is taken on after.
AS_USER = """
import os, pwd, sys
import glidepool.frontend.reports.csv_export, glidepool.frontend.datasets, glidepool.data.changes
import glidepool.frontend.cli.progress_bars, glidepool.frontend.cli.render
import glidepool.frontend.admin.start, encodings.utf_8_sig
from glidepool.frontend import api, cli
user = pwd.getpwnam(sys.argv.pop(1))
os.setgroups([]); os.setgid(user.pw_gid); os.setuid(user.pw_uid)
cli.main()
"""


@pytest.fixture
def as_user(lab):
    def run(name, *words, status=0):
        command = [sys.executable, "-c", AS_USER, account(name).pw_name, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=lab.public, timeout=200)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_roots_shared_pool_serves_each_user_as_that_user(lab, as_user):
    lab.cli("init", "--shared")
    members = '[vos.cdf]\nusers = ["gp-batch"]\n[vos.d0]\nusers = ["gp-ssh"]\n'
    lab.up("[pool]\nshared = true\n", site(), members)
    (lab.public / "job.sub").write_text(
        "executable = /usr/bin/id\narguments = -un\noutput = out.$(Cluster)\nqueue\n"
    )
    for task, (user, vo) in enumerate({"gp-batch": "cdf", "gp-ssh": "d0"}.items(), 1):
        as_user(user, "submit", "job.sub", "--wait")
        output = lab.public / f"out.{task}"
        assert (output.read_text(), output.owner()) == ("nobody\n", user)
        assert [
            (job["user"], job["vo"]) for job in json.loads(as_user(user, "history", task, "--json"))
        ] == [(user, vo)]
    assert "a VO that you are in: cdf" in as_user(
        "gp-batch", "submit", "job.sub", "accounting_group=d0", status=1
    )
    assert "is in no VO" in as_user("gp-arc", "submit", "job.sub", status=1)

    task = json.loads(as_user("gp-batch", "submit", "job.sub", "hold=true", "--json"))["task"]
    as_user(
        "gp-ssh", "submit", "job.sub", "hold=true"
    )  # with a job of their own, condor_rm tells them of no failure
    as_user("gp-ssh", "rm", task, status=1)
    as_user("gp-ssh", "rm", task + 1)
    lab.tools.run(
        "condor_reconfig"
    )  # as the factory does when the settings change, or a pilot ends
    assert lab.states() == ["held"]
    assert "here" in as_user("gp-ssh", "status")
    for words in (
        ["site", "pause", "here"],
        ["node", "ban", "x"],
        ["node", "unban", "x"],
        ["node", "history", "x"],
        ["pilot-script", "here"],
        ["down"],
    ):
        assert "operator" in as_user("gp-ssh", *words, status=1)
    lab.cli("site", "test", "here")
    lab.cli("rm", task)
    readable = subprocess.run(
        [
            *unix_accounts.become(account("gp-ssh")),
            "find",
            lab.home.path,
            "-type",
            "f",
            "-readable",
        ],
        capture_output=True,
    ).stdout.decode()
    assert "condor_config" in readable
    assert not [
        word
        for word in ("keys/", "passwords.d", "tokens.d", "ledger", "job_queue.log")
        if word in readable
    ]


EXISTING = """
use SECURITY : recommended
RELEASE_DIR = {runtime}
SBIN = $(BIN)
LIBEXEC = $(BIN)
LOCAL_DIR = {folder}
ETC = $(LOCAL_DIR)
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords.d
CONDOR_IDS = 1.1
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:9718
SHARED_PORT_PORT = 9718
NETWORK_INTERFACE = 127.0.0.1
TRUST_DOMAIN = campus
ALLOW_DAEMON = $(ALLOW_DAEMON), root@*, daemon@*
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
ENABLE_KERNEL_TUNING = false
FILETRANSFER_PLUGINS =
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD, SECOND
DC_DAEMON_LIST = + SECOND
SCHEDD_NAME = first@campus
SECOND = $(SCHEDD)
SECOND_ARGS = -local-name SECOND
SECOND.SCHEDD_NAME = second@campus
SECOND.SPOOL = $(LOCAL_DIR)/second
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
"""


def test_the_factory_feeds_an_existing_pool_with_two_schedds(lab, htcondor):
    folder = lab.root / "campus"
    for name in ("config.d", "passwords.d", "log", "spool", "second"):
        (folder / name).mkdir(parents=True)
    for name in ("log", "spool", "second"):
        os.chown(folder / name, 1, 1)
    shutil.copytree(htcondor, folder / "runtime")
    (folder / "config").write_text(EXISTING.format(runtime=folder / "runtime", folder=folder))
    env = {"CONDOR_CONFIG": str(folder / "config"), "PATH": f"{folder}/runtime/bin:{os.defpath}"}

    lab.configure(
        '[pool.existing]\ncollector = "127.0.0.1:9718"\ntrust_domain = "campus"\n', site()
    )
    needed = lab.cli("pool-config").stdout
    (folder / "config.d/90-glidepool.conf").write_text(needed)
    shutil.copy(needed.partition("1. copy ")[2].split()[0], folder / "passwords.d")

    with daemon(["condor_master", "-f"], folder / "master.out", env=env):
        schedds = ["condor_status", "-schedd", "-af", "Name"]
        until(
            lambda: len(subprocess.run(schedds, env=env, capture_output=True).stdout.split()) == 2
        )
        lab.up()
        for name in ("first", "second"):
            text = (
                f"executable = /usr/bin/env\noutput = {name}\nshould_transfer_files = YES\nqueue\n"
            )
            submit = [
                *unix_accounts.become(account("gp-batch")),
                "condor_submit",
                "-name",
                f"{name}@campus",
                "-terse",
                "-",
            ]
            subprocess.run(submit, input=text, text=True, env=env, cwd=lab.public, check=True)
            until(
                lambda name=name: (
                    "GLIDEPOOL_SITE=here" in "".join(f.read_text() for f in lab.public.glob(name))
                )
            )
        lab.kill_factory()
        assert lab.pool.status()["problems"] == []
        assert "existing pool" in lab.cli("q", status=1).stderr
        assert lab.json("site", "test", "here")["passed"][-1] == "joined"
        lab.cli("down", "--drain")


def test_systemd_accepts_the_units(tmp_path):
    """This mount namespace is the test run's own, so the place where the guide installs glidepool can be made here."""
    subprocess.run(["mount", "-t", "tmpfs", "none", "/opt"], check=True)
    try:
        Path("/opt/glidepool").symlink_to(sys.prefix)
        units = sorted(DEPLOY.glob("*.service"))
        done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    finally:
        subprocess.run(["umount", "/opt"], check=True)
    assert units
    assert (done.returncode, done.stderr) == (0, "")


def shared_job(lab, script, more=""):
    (lab.public / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    (lab.public / "job.sh").chmod(0o755)
    (lab.public / "job.sub").write_text(
        f"executable = job.sh\noutput = out.$(Cluster)\n{more}\nqueue\n"
    )
    return "job.sub"


def test_a_shared_pools_job_sees_no_home_and_can_ask_for_nothing_outside_its_folder(
    lab, as_user, keys_for
):
    home = Path(account("gp-ssh").pw_dir)
    for name in ("notes", "software"):
        (home / name).write_text(f"{name}\n")
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", site(kind="slurm", user="gp-ssh", visible="$HOME/software"))
    script = f"cat {home}/notes {home}/software 2>/dev/null; ls -d {lab.public} 2>/dev/null; touch /tmp/of-a-job"
    as_user("gp-batch", "submit", shared_job(lab, script), "--wait")
    assert (lab.public / "out.1").read_text() == "software\n"
    assert not Path("/tmp/of-a-job").exists()
    for line in (
        '+PreCmd = "job.sh"',
        '+GlidepoolProbe = "x"',
        "transfer_plugins = x=job.sh",
        "transfer_output_files = ../../../tokens/pilot",
        '+TransferOutput = time() > 0 ? "/etc/passwd" : "x"',
        "transfer_input_files = file:///etc/passwd",
        "input = /etc/passwd\ntransfer_input = false",
    ):
        assert "In a shared pool" in as_user(
            "gp-batch", "submit", shared_job(lab, "", line), status=1
        )
    # What comes through glidepool has its environment set inside the sandbox; HTCondor would set it outside.
    preloading = shared_job(
        lab, "echo $LD_PRELOAD", "+Environment = \"L'D'_PRELOAD=./x.so\"\nerror = err"
    )
    assert "In a shared pool" in as_user("gp-batch", "exec", "condor_submit", preloading, status=1)
    task = json.loads(as_user("gp-batch", "submit", preloading, "--wait", "--json"))["task"]
    assert (
        (lab.public / f"out.{task}").read_text(),
        (lab.public / "err").read_text().count("x.so"),
    ) == ("./x.so\n", 1)
    task = json.loads(as_user("gp-batch", "submit", shared_job(lab, "", "hold = true"), "--json"))[
        "task"
    ]
    for attribute in (
        "TransferOutput",
        "Environment",
        "GlidepoolUser",
        "GlidepoolVO",
        "GlidepoolGroup",
        "AccountingGroup",
        "MachineAttrGlidepoolNode0",
    ):
        as_user("gp-batch", "exec", "condor_qedit", task, attribute, '"x"', status=1)
    as_user("gp-ssh", "exec", "condor_qedit", f"{task}.0", "RequestMemory", "1", status=1)
    as_user("gp-batch", "exec", "condor_qedit", f"{task}.0", "RequestMemory", "1")


def test_a_shared_pools_factory_comes_back_and_carries_a_users_jobs_over_to_a_renamed_vo(
    lab, as_user
):
    lab.up("[pool]\nshared = true\n", site(max_cores=0), '[vos.old]\nusers = ["gp-batch"]\n')
    as_user("gp-batch", "run", "--force", "--", "true")
    lab.kill_factory()
    lab.up(
        "[pool]\nshared = true\n", site(), '[vos.new]\nusers = ["gp-batch"]\naliases = ["old"]\n'
    )
    assert [(job.state, job.vo) for job in lab.pool.wait(1, timeout=120).jobs] == [
        ("succeeded", "new")
    ]


def test_a_user_of_a_shared_pool_works_from_afar_as_that_account_and_within_their_groups(
    lab, as_user
):
    lab.cli("init", "--shared")
    lab.up(
        "[pool]\nshared = true\n",
        site(visible=lab.public),
        '[vos.cdf.groups.urgent]\npriority = 1\nusers = ["gp-ssh"]\n',
    )
    laptop = Pool(lab.root / "laptop")
    laptop.log_in(lab.cli("token", account("gp-batch").pw_name).stdout)
    task = laptop.submit(
        lab.submit_file(f"echo begun; {lab.gated_script()}; echo made > result").name
    ).task
    until(lambda: b"".join(piece.data for piece in laptop.logs(f"{task}.0")) == b"begun\n")
    for verb in ("logs", "inspect", "hold", "rm"):
        assert "belongs to gp-batch" in as_user("gp-ssh", verb, f"{task}.0", status=1)
    with pytest.raises(GlidepoolError, match="only the pool's operator"):
        laptop.pause_site("here")
    with pytest.raises(GlidepoolError, match="gp-batch is not in the group urgent"):
        laptop.run(["true"], needs=Needs(vo="cdf.urgent"))
    lab.release()
    assert [job.user for job in laptop.wait(task, timeout=60).jobs] == ["gp-batch"]
    assert next(lab.home.staging.rglob("result")).owner() == "gp-batch"
    assert "result" in laptop.fetch(task, remove=True)
    assert ((lab.work / "result").read_text(), list(lab.home.staging.rglob("result"))) == (
        "made\n",
        [],
    )

    failing = shared_job(lab, f"[ -e {lab.public}/mended ]", "accounting_group = cdf.urgent")
    task = json.loads(as_user("gp-ssh", "submit", failing, "--json"))["task"]
    assert not lab.pool.wait(task, timeout=60).ok
    lab.release("mended")
    assert "belongs to gp-ssh" in as_user("gp-batch", "retry", task, status=1)
    as_user("gp-ssh", "retry", task)
    assert lab.pool.wait(task, timeout=60).ok


def test_a_shared_pool_reads_a_users_data_with_their_rights_and_keeps_their_software_to_them(
    lab, as_user
):
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", site())
    for name, mode in (("open", 0o644), ("shut", 0o640)):
        (lab.public / name).write_text(name)
        (lab.public / name).chmod(mode)
        (lab.public / "list").write_text(
            f"replica,size,sha256\n{name},4,{hashlib.sha256(name.encode()).hexdigest()}\n"
        )
        as_user("gp-batch", "data", "add", name, "list")
    as_user("gp-ssh", "run", "--dataset", "open", "--wait", "--", "cat")
    assert (lab.public / "task-1/0.out").read_text() == "open"
    assert "no good copy" in as_user(
        "gp-batch", "run", "--dataset", "shut", "--wait", "--", "cat", status=1
    )
    assert "who added it" in as_user("gp-ssh", "data", "rm", "open", status=1)

    (lab.public / "tools").mkdir()
    as_user("gp-batch", "run", "--software", "tools", "--wait", "--", "ls", "software")
    stolen = f"transfer_input_files = glidepool://{lab.rows('splits', purpose='software')[0]['ticket']}/0/software"
    assert "another user's" in as_user(
        "gp-ssh", "submit", shared_job(lab, "", stolen), "--wait", status=1
    )


def test_a_shared_pool_keeps_a_jobs_environment_inputs_and_output_from_other_users(lab, as_user):
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", site(visible=lab.public))
    (lab.public / "in").write_text("SECRET-input")
    script = (
        f"ln -s ../../../tokens/pilot link; echo $KEY; cat in >&2; {lab.gated_script()}; exit 1"
    )
    as_user(
        "gp-batch",
        "submit",
        shared_job(lab, script, "environment = KEY=SECRET-key\ninput = in\nerror = err"),
    )
    lab.started()
    assert "SECRET" not in as_user("gp-ssh", "exec", "condor_q", "-allusers", "-long")
    assert as_user("gp-batch", "logs", "1.0") == "SECRET-key\n"
    tailed = as_user("gp-batch", "exec", "condor_tail", "1.0", "link", status=1)
    assert "eyJ" not in tailed  # with which every token begins
    lab.release()
    assert "SECRET-input" in as_user("gp-batch", "wait", 1, status=1)
    assert ((lab.public / "out.1").read_text(), (lab.public / "out.1").owner()) == (
        "SECRET-key\n",
        "gp-batch",
    )
    for name in ("in", "out.1", "err"):
        (lab.public / name).unlink()
    assert "SECRET-input" in as_user("gp-batch", "why", 1)
    for words in (
        ["why", 1],
        ["history", 1, "--json"],
        ["exec", "condor_history", "-epochs", "-long"],
    ):
        assert "SECRET" not in as_user("gp-ssh", *words, status=None)
    search = [*unix_accounts.become(account("gp-ssh")), "grep", "-rlsI", "SECRET-", lab.home.path]
    assert subprocess.run(search, capture_output=True, text=True).stdout == ""


def test_a_checksum_does_not_open_another_users_file_in_the_cache(lab, as_user):
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", site(max_cores=2, cache=f"{lab.public}/cache"))
    secret, digest = lab.public / "secret", hashlib.sha256(b"private").hexdigest()
    secret.write_text("private")
    secret.chmod(0o600)
    shutil.chown(secret, "gp-batch")
    for user, replica in (("gp-batch", secret), ("gp-ssh", "http://127.0.0.1:1/guess")):
        (lab.public / "list").write_text(f"replica,size,sha256\n{replica},7,{digest}\n")
        as_user(user, "data", "add", user, "list")
    as_user("gp-batch", "run", "--dataset", "gp-batch", "--wait", "--", "cat")
    assert (lab.public / "task-1/0.out").read_text() == "private"
    as_user("gp-ssh", "run", "--dataset", "gp-ssh", "--wait", "--", "cat", status=1)
    assert not (lab.public / "task-2/0.out").exists()


def test_with_no_sandbox_a_shared_pool_refuses_and_once_told_gives_each_pilot_one_user(
    lab, as_user
):
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", site(sandbox=False))
    for user in ("gp-batch", "gp-ssh"):
        as_user(user, "submit", shared_job(lab, "echo $GLIDEPOOL_PILOT"))
    assert "accept_no_sandbox" in lab.failure()["message"]
    assert lab.states() == ["waiting"] * 2
    lab.configure("[pool]\nshared = true\n", site(sandbox=False, accept_no_sandbox=True))
    assert lab.pool.wait(1, 2, timeout=60).ok
    served = {row["tag"]: row["only_for"] for row in lab.rows()}
    assert [served[(lab.public / f"out.{task}").read_text().strip()] for task in (1, 2)] == [
        "gp-batch",
        "gp-ssh",
    ]
    assert "each pilot serves one user" in lab.site_status()["warnings"][0]
