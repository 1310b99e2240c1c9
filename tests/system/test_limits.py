"""HTCondor's limits, as its daemons have them, and what the doctor says of the machine's."""

import resource
import subprocess

from glidepool.pool.condor import limits

from support import until
from support.lab import GLIDEPOOL, site

DAEMONS = ("collector", "schedd", "shared_port")


def open_files(lab):
    return {limits.open_files_of(lab.daemon(name).pid)[0] for name in DAEMONS}


def findings(lab):
    found = [each for each in lab.pool.doctor() if each.topic == "limits"]
    return " ".join(f"{each.verdict}: {each.text}. {each.next}" for each in found)


def grow(lab, cores):
    lab.configure(site(cores=1, max_cores=cores, max_pilots=cores))
    until(lambda: f"max_cores = {cores}" in lab.home.good_settings.read_text())


def test_sites_grow_past_htcondors_own_limits_with_no_restart(lab):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    lab.up(site())
    assert findings(lab).startswith("ok")
    (given,) = open_files(lab)
    assert given >= min(hard, limits.ROOMY)
    query = ("condor_status", "-schedd", "-af", "MaxJobsRunning")
    assert int(until(lambda: lab.tools.run(*query).stdout)) > 100_000

    grow(lab, given // 4 - limits.SPARE)
    assert "open files" not in findings(lab)
    grow(lab, 10_000_000)
    said = findings(lab)
    assert f"need 37,500,500 open files, and {given:,} are allowed" in said
    assert "need 10,000,500 processes" in said
    assert "10,000,000 running jobs need" in said


def test_a_pool_starts_under_a_low_hard_limit_and_the_doctor_says_what_to_raise(lab):
    lab.configure(site(cores=1, max_cores=400))
    # Root could raise it again.
    as_limited = ["prlimit", "--nofile=1024", "unshare", "--map-current-user"]
    subprocess.run([*as_limited, GLIDEPOOL, "up"], check=True)
    assert open_files(lab) == {1024}
    said = findings(lab)
    assert "need 2,000 open files, and 1,024 are allowed. Raise the hard limit" in said


def test_the_doctor_asks_for_a_restart_of_daemons_that_started_with_too_few_files(lab):
    extra = lab.home.condor / "config.d/small"
    lab.configure(site(cores=1, max_cores=400))
    extra.parent.mkdir(parents=True)
    extra.write_text("COLLECTOR_MAX_FILE_DESCRIPTORS = 1500\n")
    lab.up()
    extra.unlink()
    assert "1,500 are allowed. The daemons take a new limit only as they start" in findings(lab)
