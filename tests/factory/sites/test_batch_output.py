"""Reading what batch systems print, oddities included."""

from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Condition, NotSubmitted, Place, QueueFull, Request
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
    lab.stand_in("qconf", "exit 1")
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
        """
        case $* in *--clusters=beta*) ;; *) exit ;; esac
        case $* in *--noheader*) ;; *) echo 'CLUSTER: beta'; echo 'JOBID|STATE|NAME|REASON'; esac
        echo '123|RUNNING|gp1-a|None'
        """,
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
        "PENDING|PartitionNodeLimit": Condition.QUEUED,
        "PENDING|ReqNodeNotAvail, UnavailableNodes:held-1": Condition.QUEUED,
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


@pytest.mark.parametrize(
    ("reason", "warning"),
    [
        ("AssocGrpBillingMinutes", "the allocation is spent (Slurm: AssocGrpBillingMinutes)"),
        ("QOSGrpWallLimit", "the allocation is spent (Slurm: QOSGrpWallLimit)"),
        ("ReqNodeNotAvail, Reserved for maintenance", "would end (Slurm: ReqNodeNotAvail)"),
        # These pass when other jobs end.
        ("AssocGrpCPURunMinutesLimit", ""),
        ("QOSGrpCpuLimit", ""),
        ("ReqNodeNotAvail, May be reserved for other job", ""),
    ],
)
def test_only_a_wait_that_may_last_is_warned_of(lab, reason, warning):
    lab.stand_in("squeue", f"echo '1|PENDING|gp1-a|{reason}'")
    seen = adapter(lab, "slurm").list([])["gp1-a"]
    assert (seen.condition, bool(seen.warning)) == (Condition.QUEUED, bool(warning))
    assert seen.warning.endswith(warning)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "--mem=8192M --gres=gpu:2"),
        ({"memory_option": "mem-per-cpu", "gpu_option": "gpus"}, "--mem-per-cpu=2048M --gpus=2"),
        ({"memory_option": "none", "gpu_option": "none"}, ""),
        ({"whole_nodes": True}, "--mem=0 --gres=gpu:2"),
        ({"directives": "--mem-per-gpu 1G -G2"}, ""),
        ({"directives": "--mem 1G --gres gpu:a100:2", "memory_option": "mem-per-cpu"}, ""),
        ({"directives": "--mem-per-cpu=1G --gpus-per-task=2"}, ""),
        ({"directives": "--mem-bind=local --gpu-bind=closest"}, "--mem=8192M --gres=gpu:2"),
    ],
)
def test_slurm_is_asked_for_memory_and_gpus_in_one_way_only(lab, keys, expected):
    options = adapter(lab, "slurm", **keys).options(Request(pilot(), ""))
    assert [word for word in options if word.startswith(("--mem", "--g"))] == expected.split()


def test_ids_that_were_given_before_a_refusal_are_kept(lab):
    lab.stand_in("sbatch", "mkdir once 2>/dev/null && echo 7 || { echo no more >&2; exit 1; }")
    requests = [Request(pilot(tag), "#!/bin/sh\n") for tag in ("gp1-a", "gp1-b", "gp1-c")]
    submitted = adapter(lab, "slurm").submit(requests)
    assert next(submitted) == ("gp1-a", "7")
    with pytest.raises(GlidepoolError, match="sbatch failed: no more") as raised:
        next(submitted)
    assert not isinstance(raised.value, QueueFull)


@pytest.mark.parametrize("preamble", ["exit", "exec true", "if", "echo 'open"])
def test_a_preamble_that_ends_the_shell_gives_no_empty_listing(lab, preamble):
    lab.stand_in("squeue", "true")
    with pytest.raises(GlidepoolError, match="squeue"):
        adapter(lab, "slurm", preamble=preamble).list([pilot(site_id="1")])


@pytest.mark.parametrize(
    ("script", "in_doubt"),
    [
        ("echo 'Socket timed out on send/recv operation' >&2; exit 1", {"gp1-a"}),
        ("kill -9 $$", {"gp1-a", "gp1-b"}),
    ],
)
def test_a_pilot_whose_answer_was_lost_is_in_doubt_and_not_sent_again(lab, script, in_doubt):
    lab.stand_in("sinfo", "echo 'n1|main*'; echo 'n2|main*'")
    lab.stand_in("sbatch", f"echo >> calls; {script}")
    requests = [Request(pilot(tag), "", frozenset({"n1"})) for tag in ("gp1-a", "gp1-b")]
    with pytest.raises(NotSubmitted) as raised:
        list(adapter(lab, "slurm").submit(requests))
    assert (raised.value.in_doubt, (lab.public / "calls").read_text()) == (in_doubt, "\n")


def test_a_folder_that_cannot_be_entered_has_no_output(lab):
    made = adapter(lab, "slurm")
    made.settings = made.settings.model_copy(update={"folder": "/dev/null/pilots"})
    assert made.collect([pilot()], {"gp1-a"}) == {}
