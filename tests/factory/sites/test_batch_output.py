"""Reading what batch systems print, oddities included."""

from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Condition, Place, Request
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

from support.lab import site

BANNER = "echo 'Welcome to node 17'; echo 'Quota: 93 of 100 GB'; echo 404 >&2"


def adapter(lab, kind, **keys):
    text = site(kind=kind, folder=lab.public, **keys)
    settings = sites.parse_settings(text, Path("test")).sites["here"]
    return sites.adapter(kind)(Place(settings, lab.home, lab.home.sites, "gp1-"))


def pilot(tag="gp1-a", site_id=None):
    return Pilot(tag, "here", "vo", Resources(4, 8192, 1, 2), 90, 0, site_id=site_id)


@pytest.mark.parametrize(
    ("kind", "command", "said"), [("slurm", "sbatch", "123"), ("sge", "qsub", "123")]
)
def test_the_id_is_found_among_banners_and_settings_stay_words(lab, kind, command, said):
    lab.stand_in(
        command,
        f'{BANNER}; printf "%s\\n" "$@" > arguments; echo {said}; echo "warning: 2 of 64 nodes"',
    )
    made = adapter(lab, kind, account="a b; touch $HOME/x", directives=["--comment='it''s fine'"])
    assert list(made.submit([Request(pilot(), "#!/bin/sh\n")])) == [("gp1-a", "123")]
    arguments = (lab.public / "arguments").read_text().splitlines()
    assert any(word.endswith("a b; touch $HOME/x") for word in arguments)
    assert arguments[-1] == "--comment=its fine"
    assert {"slurm": "--gres=gpu:2", "sge": "h_rt=90,gpu=2"}[kind] in arguments
    lab.stand_in(command, BANNER)
    with pytest.raises(GlidepoolError, match="gave no job id: Welcome"):
        list(made.submit([Request(pilot(), "#!/bin/sh\n")]))


def test_a_federations_job_is_followed_on_its_own_cluster(lab):
    lab.stand_in("sbatch", "echo '123;beta'")
    lab.stand_in(
        "squeue",
        "case $* in *--clusters=beta*) echo 'CLUSTER: beta'; echo '123|RUNNING|gp1-a|None'; esac",
    )
    lab.stand_in("scancel", f'echo "$@" >> {lab.public}/cancelled')
    slurm = adapter(lab, "slurm")
    ((_, site_id),) = slurm.submit([Request(pilot(), "#!/bin/sh\n")])
    seen = slurm.list([pilot(site_id=site_id)])["gp1-a"]
    assert (seen.site_id, seen.condition) == ("123;beta", Condition.RUNNING)
    slurm.cancel([pilot(site_id=site_id), pilot("gp1-b", "123")])
    assert (lab.public / "cancelled").read_text() == "--quiet --clusters=beta 123\n--quiet 123\n"


def test_slurms_states_and_one_never_seen_before(lab):
    expected = {
        "PENDING|Priority": Condition.QUEUED,
        "PENDING|QOSMaxJobsPerUserLimit": Condition.QUEUED,
        "PENDING|QOSMaxWallDurationPerJobLimit": Condition.ERROR,
        "PENDING|launch failed requeued held": Condition.ERROR,
        "LEVITATING|None": Condition.QUEUED,
        "TIMEOUT|TimeLimit": Condition.TIMED_OUT,
        "PREEMPTED|None": Condition.PREEMPTED,
        "NODE_FAIL|NodeDown": Condition.ENDED,
    }
    lines = [
        f"{number}|{key.replace('|', f'|gp1-{number}|')}" for number, key in enumerate(expected)
    ]
    lab.stand_in("squeue", "\n".join([BANNER, *(f"echo '{line}'" for line in lines)]))
    assert [seen.condition for seen in adapter(lab, "slurm").list([]).values()] == list(
        expected.values()
    )


@pytest.mark.parametrize(
    ("kind", "command", "script"), [("slurm", "squeue", "exit 1"), ("sge", "qstat", BANNER)]
)
def test_a_listing_that_fails_is_never_an_empty_one(lab, kind, command, script):
    lab.stand_in(command, script)
    with pytest.raises(GlidepoolError, match=command):
        adapter(lab, kind).list([pilot(site_id="1")])
