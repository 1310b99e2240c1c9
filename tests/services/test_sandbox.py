"""Real pilots on nodes whose folders are laid out as sites have them. Each node is a mount namespace."""

import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from glidepool.pool.security import unix_accounts

from support import until
from support.lab import site
from support.services import account, ssh

THREE_MB = "head -c 3000000 /dev/zero"
ONCE = "max_retries = 0"
GATED = site(kind="gated", cores=1, max_cores=1)


@pytest.fixture(scope="session", autouse=True)
def services():
    """These tests need no batch system."""


@pytest.fixture
def disk():
    """A folder on disk, which a node may mount anywhere."""
    with tempfile.TemporaryDirectory(prefix="gpn", dir="/var/tmp") as folder:
        Path(folder).chmod(0o1777)
        yield Path(folder)


@pytest.fixture
def start_pilot(lab):
    """Runs the queued launcher under a site's account, on a node that root's `prepare` has set up."""
    user = account("gp-node")

    def start(prepare, **env):
        become = shlex.join(map(str, unix_accounts.become(user)))
        prefix = ["unshare", "--mount", "sh", "-ec", f'{prepare}\nexec {become} "$0"']
        (launcher,) = until(lab.queued_at)
        lab.launch(launcher, env={"HOME": user.pw_dir, **env}, prefix=prefix)

    return start


@pytest.mark.parametrize(
    ("parent", "own", "other", "variable"),
    [("/tmp", "4711.1.all.q", "4712.1.all.q", "JOB_ID"), ("/mnt", "4711", "4712", "SLURM_JOB_ID")],
    ids=["tmp/JOB.TASK.QUEUE", "scratch/JOBID"],
)
def test_only_other_batch_jobs_are_hidden_around_the_pilots_scratch(
    lab, disk, start_pilot, parent, own, other, variable
):
    for name in (own, other, "data"):
        (disk / name).mkdir()
        shutil.chown(disk / name, "gp-node")
    (disk / other / "token").write_text("another pilot's")
    (disk / "data/input").write_text("everybody's\n")
    lab.up(GATED)
    task = lab.submit(
        f"""
        set -e; cd {parent}
        {THREE_MB} > new; wc -c < new
        cat data/input; {THREE_MB} > data/result
        test ! -e {other}
        """,
        more=ONCE,
    )
    start_pilot(f"mount --bind {disk} {parent}", TMPDIR=f"{parent}/{own}", **{variable: "4711"})
    assert lab.outputs(task) == ["3000000\neverybody's"]
    assert (disk / "data/result").stat().st_size == 3_000_000
    assert list((disk / own).glob("*/*/tokens/pilot"))


def test_behind_a_ce_each_job_has_its_own_home_and_a_diskless_node_uses_the_session_folder(
    lab, disk, start_pilot
):
    for name in ("aBcD", "xYz"):
        (disk / name).mkdir()
        (disk / name / "pilot.sh").write_text("a launcher, with its secret")
        shutil.chown(disk / name, "gp-node")
    (disk / "software").write_text("the site's\n")
    home = account("gp-node").pw_dir
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", GATED)
    lab.work = lab.public
    jobs = lab.submit_file(
        f"""
        set -e
        ls -A $HOME {home} | grep -c left || true
        {THREE_MB} > $HOME/left; {THREE_MB} > /tmp/left
        touch {home}/left 2> /dev/null && echo "wrote to the account's home"
        test ! -e /mnt/xYz; cat /mnt/software
        """,
        count=2,
        more=ONCE,
    )
    submit = lab.tools.command([lab.home.runtime / "bin/condor_submit", jobs])
    as_user = unix_accounts.become(account("gp-batch"))
    subprocess.run([*as_user, *submit], env=lab.tools.environment(), cwd=lab.work, check=True)
    start_pilot(
        f"mount --bind {disk} /mnt; cd /mnt/aBcD\n"
        "mount -t tmpfs none /tmp; mount -t tmpfs none /var/tmp",
        TMPDIR="/tmp",
    )
    assert lab.outputs(1) == ["0\nthe site's"] * 2
    assert list((disk / "aBcD").glob("*/*/tokens/pilot"))


def test_with_no_disk_at_all_a_job_whose_files_would_end_the_pilot_is_held(lab, start_pilot):
    lab.up(GATED)
    fits = lab.submit("head -c 200M /dev/zero > $TMPDIR/f; sleep 3", more="request_memory = 128")
    start_pilot("mount -t tmpfs none /tmp; mount -t tmpfs none /var/tmp", TMPDIR="/tmp")
    lab.outputs(fits)
    assert lab.slot()["TotalSlotDisk"] == 256 * 1024
    task = lab.submit("head -c 450M /dev/zero > f; sleep 600", more="request_memory = 128")
    (job,) = lab.pool.wait(task, timeout=100).jobs
    assert job.state == "held"
    assert "with its files on a node that has no disk" in job.reason


def test_a_shared_pool_names_apparmor_when_it_refuses_a_node(lab, start_pilot):
    """The switch is a stand-in. Covering part of /proc really does keep a sandbox from being built."""
    lab.cli("init", "--shared")
    lab.up("[pool]\nshared = true\n", GATED)
    with ThreadPoolExecutor() as threads:
        testing = threads.submit(lab.cli, "site", "test", "here", "--timeout", 100, status=1)
        start_pilot(
            "mount -t tmpfs none /proc/sys/kernel\n"
            "echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        )
    failure, report = testing.result().stdout.partition("FAILED")[2].split("Found on")
    assert "kernel.apparmor_restrict_unprivileged_userns is 1" in failure
    assert "note    sandbox    none: AppArmor" in report
    assert "set python to it" in report


def test_a_job_uses_ssh_and_git_on_a_node_whose_ssh_config_includes_roots_files(
    lab, disk, start_pilot
):
    """The files are as on Enterprise Linux, where an included one includes a link."""
    with ssh.sshd(lab.root / "ssh") as server:
        # git takes no banner from the far end.
        (lab.root / "ssh/login").write_text('exec sh -c "$SSH_ORIGINAL_COMMAND"')
        key = shutil.copy(lab.root / "ssh/client_key", disk)
        shutil.chown(key, "gp-node")
        user, host = server.destination.split("@")
        (port,) = [option.split()[1] for option in server.options if option.startswith("-p ")]
        (disk / "ssh").mkdir()
        (disk / "ssh/ssh_config").write_text("Include ssh_config.d/*.conf\n")
        (disk / "ssh/ssh_config.d").mkdir()
        (disk / "ssh/ssh_config.d/50-site.conf").write_text(
            f'  include "{disk}/policy link"\nHost forge\nHostName {host}\nUser {user}\n'
        )
        (disk / "policy").write_text(
            f"Port {port}\nIdentityFile {key}\nGlobalKnownHostsFile {server.known_hosts}\n"
        )
        (disk / "policy link").symlink_to(disk / "policy")
        lab.up(GATED)
        task = lab.submit(
            f"""
            set -e
            ssh -n forge 'id -un; git init -q --bare {lab.public}/repository'
            git clone -q forge:{lab.public}/repository $TMPDIR/clone; cd $TMPDIR/clone
            git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m pushed
            git push -q origin HEAD
            ssh -n forge git -C {lab.public}/repository log --all --format=%s
            ! chmod u+w {disk}/policy
            """,
            more=ONCE,
        )
        start_pilot(f"mount --bind {disk}/ssh /etc/ssh")
        outcome = lab.pool.wait(task, timeout=200)
        assert outcome.ok, (lab.work / f"err.{task}.0").read_text()
        assert lab.outputs(task) == [f"{user}\npushed"]
