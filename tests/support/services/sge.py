"""Grid Engine with one queue of 16 slots, all.q, and the parallel environment smp."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import daemon

PROGRAMS = Path("/usr/lib/gridengine")
STOCK = Path("/usr/share/gridengine")
SMP = """\
pe_name smp
slots 16
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves FALSE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


@dataclass
class GridEngine:
    folder: Path
    master: subprocess.Popen | None = None

    def run(self, *command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    def add_consumable(self, name, consumable, amount):
        """`consumable` is YES to count it for each slot, or JOB for each job."""
        complexes = self.folder / "complexes"
        row = f"{name} {name} INT <= YES {consumable} 0 0"
        complexes.write_text(f"{self.run('qconf', '-sc')}\n{row}\n")
        self.run("qconf", "-Mc", complexes)
        self.run("qconf", "-aattr", "queue", "complex_values", f"{name}={amount}", "all.q")

    @contextmanager
    def configured(self, **changes):
        before = self.run("qconf", "-sconf").partition("\n")[2]
        self.run("qconf", "-Mconf", write_settings(self.folder / "global", before, **changes))
        try:
            yield
        finally:
            self.run("qconf", "-Mconf", write_settings(self.folder / "global", before))


def write_settings(path, text, **changes):
    """Write Grid Engine's `name value` lines to `path`, with some values changed."""
    for name, value in changes.items():
        text, found = re.subn(rf"^{name}\s.*", f"{name} {value}", text, flags=re.MULTILINE)
        assert found, f"no setting {name}"
    path.write_text(text + "\n")
    return path


def create_cell(engine):
    """What Debian's init_cluster does, with every path inside our folder."""
    folder, common = engine.folder, engine.folder / "default/common"
    for path in (common, folder / "spooldb", folder / "qmaster/job_scripts", folder / "execd"):
        path.mkdir(parents=True)
    for name in ("bin", "lib", "util", "utilbin"):
        (folder / name).symlink_to(f"/var/lib/gridengine/{name}")
    (common / "act_qmaster").write_text("localhost\n")
    # A client is refused unless its host name is the one that its address resolves to.
    canonical, aliases, _ = socket.gethostbyname_ex(socket.gethostname())
    names = dict.fromkeys(["localhost", canonical, *aliases])
    (common / "host_aliases").write_text(" ".join(names) + "\n")
    write_settings(
        common / "bootstrap",
        (STOCK / "default-bootstrap").read_text(),
        admin_user="none",
        ignore_fqdn="true",
        spooling_params=folder / "spooldb",
        qmaster_spool_dir=folder / "qmaster",
    )
    configuration = write_settings(
        folder / "global",
        (STOCK / "default-configuration").read_text(),
        execd_spool_dir=folder / "execd",
        mailer="/bin/true",
        min_uid=0,
        min_gid=0,
        load_report_time="00:00:02",
        reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00",
    )
    engine.run(PROGRAMS / "spoolinit", "berkeleydb", "libspoolb", folder / "spooldb", "init")
    engine.run(PROGRAMS / "spooldefaults", "configuration", configuration)
    engine.run(PROGRAMS / "spooldefaults", "complexes", STOCK / "util/resources/centry")
    engine.run(PROGRAMS / "spooldefaults", "usersets", STOCK / "util/resources/usersets")
    engine.run(PROGRAMS / "spooldefaults", "managers", "root")


def create_queue(engine):
    engine.run("qconf", "-as", "localhost")
    quick = {"schedule_interval": "0:0:2", "flush_submit_sec": 1, "flush_finish_sec": 1}
    scheduler = write_settings(engine.folder / "scheduler", engine.run("qconf", "-ssconf"), **quick)
    engine.run("qconf", "-Msconf", scheduler)
    (engine.folder / "smp").write_text(SMP)
    engine.run("qconf", "-Ap", engine.folder / "smp")
    queue = write_settings(
        engine.folder / "all.q",
        engine.run("qconf", "-sq"),
        qname="all.q",
        hostlist="localhost",
        slots=16,
        load_thresholds="NONE",
        pe_list="smp",
    )
    engine.run("qconf", "-Aq", queue)


def delete_jobs(engine):
    """Jobs would outlive the execd."""
    subprocess.run(["qdel", "-u", "*"], capture_output=True)  # fails if there are none
    until(lambda: not engine.run("qstat", "-u", "*"))


@contextmanager
def sge(folder):
    """`folder` is new, and any account can reach it. While Grid Engine runs, the $SGE_* variables lead to it."""
    folder.mkdir()
    engine = GridEngine(folder)
    variables = {
        "SGE_ROOT": str(folder),
        "SGE_CELL": "default",
        "SGE_QMASTER_PORT": "6444",
        "SGE_EXECD_PORT": "6445",
    }
    with ExitStack() as stack:
        os.environ.update(variables)
        for name in variables:
            stack.callback(os.environ.pop, name)
        create_cell(engine)
        foreground = {**os.environ, "SGE_ND": "1"}
        qmaster = stack.enter_context(
            daemon([PROGRAMS / "sge_qmaster"], folder / "qmaster.log", env=foreground)
        )
        engine.master = qmaster
        stack.callback(qmaster.kill)  # an orderly shutdown takes 9 s
        until(lambda: subprocess.run(["qconf", "-sh"], capture_output=True).returncode == 0)
        create_queue(engine)
        stack.enter_context(daemon([PROGRAMS / "sge_execd"], folder / "execd.log", env=foreground))
        until(lambda: "all.q" not in engine.run("qstat", "-f", "-qs", "u"))
        stack.callback(delete_jobs, engine)
        yield engine
