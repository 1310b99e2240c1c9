"""ARC and a remote schedd: credentials, holds and what is left behind."""

import pytest

from support import until
from support.lab import site, write


@pytest.mark.parametrize(
    ("kind", "service"), [("arc with token", "arc_ce"), ("htcondor", "remote_schedd")]
)
def test_a_token_that_runs_out_is_announced_and_loses_no_pilot(
    lab, keys_for, authority, request, kind, service
):
    keys, audience = keys_for(kind), request.getfixturevalue(service).audience
    lab.up(site(**keys, max_cores=2, linger="1 s"))
    task = lab.submit(lab.gated_script())
    lab.started()
    keys["token"].write_text(authority.token("pilots", audience, lifetime=20))
    assert "expires in" in until(lambda: lab.site_status()["warnings"])[0]
    until(lambda: "expired at" in str(lab.site_status()["closed"]))
    assert f"the credential {keys['token']}" in " ".join(lab.cli("status").stdout.split())
    assert [row["state"] for row in lab.rows()] == ["running"]

    keys["token"].write_text(authority.token("pilots", audience))
    until(lambda: not lab.site_status()["closed"])
    lab.release()
    lab.outputs(task)
    assert len(lab.pool.history()[0].attempts) == 1
    assert until(lambda: lab.rows(state="ended"), 90)[0]["ending"] == "idle"


def test_a_command_renews_a_proxy_that_has_expired(lab, keys_for, authority, arc_ce):
    keys = keys_for("arc with proxy")
    keys["proxy"].rename(lab.root / "fresh")
    authority.proxy(keys["proxy"], lifetime=-60)
    lab.up(site(**keys, renew=f'cp {lab.root}/fresh "$CREDENTIAL"', linger="1 s"))
    assert lab.run("id -un") == ["gp-arc"]
    (row,) = until(lambda: lab.rows(state="ended"), 90)
    until(lambda: not list(arc_ce.sessions.glob(f"{row['site_id']}*")))


def test_a_ce_that_no_trusted_ca_vouches_for_gets_no_pilot(lab, keys_for):
    (lab.root / "no-cas").mkdir()
    kinds = {"arc": "arc with token", "ce": "htcondor"}
    lab.up(
        *(
            site(name, **keys_for(kind) | {"ca": lab.root / "no-cas"})
            for name, kind in kinds.items()
        )
    )
    problems = {name: lab.json("site", "test", name, status=1) for name in kinds}
    assert {result["failed"] for result in problems.values()} == {"submitted"}
    assert "certificate verify failed" in problems["arc"]["problem"]


def test_a_held_pilot_is_removed_with_the_ces_words(lab, keys_for, remote_schedd):
    lab.up(
        site(**keys_for("htcondor"), cores=4, walltime="90 min", submit={"requirements": "false"})
    )
    lab.submit()
    (row,) = until(lambda: lab.rows(state="queued"))
    asked = remote_schedd.run(
        "condor_q", row["site_id"], "-af", "xcount", "maxMemory", "maxWallTime", "RequestCpus"
    )
    assert asked.split() == ["4", "2048", "90", "4"]
    until(lambda: remote_schedd.run("condor_q", row["site_id"], "-af", "JobStatus").strip() == "1")
    remote_schedd.run("condor_hold", row["site_id"], "-reason", "no matching routes")
    assert "held: no matching routes" in lab.failure()["message"]
    until(lambda: not remote_schedd.run("condor_q", row["site_id"], "-af", "JobStatus").strip())


def test_one_vos_bad_token_does_not_close_the_site_to_another(
    lab, keys_for, authority, remote_schedd
):
    (lab.root / "d0").write_text(authority.token("other", remote_schedd.audience))
    own = {"cdf": {"token": lab.root / "missing"}, "d0": {"token": lab.root / "d0"}}
    lab.up(site(**keys_for("htcondor"), per_vo=own), "[vos.cdf]\n[vos.d0]\n")
    assert "missing cannot be read" in lab.cli("check").stderr
    stuck = lab.submit(more="accounting_group = cdf")
    assert lab.run("id -un", more="accounting_group = d0") == ["gp-ce2"]
    assert "missing cannot be read" in lab.reasons(stuck)[0]["reason"]


@pytest.mark.parametrize(("disk_per_core", "megabytes"), [("400 MB", 1600), (None, 4096)])
def test_a_pilot_gets_its_disk_or_its_share_of_less_and_offers_no_more(
    lab, keys_for, remote_schedd, disk_per_core, megabytes
):
    until(
        lambda: not remote_schedd.run("condor_status", "-constraint", "DynamicSlot", "-af", "Name")
    )
    lab.up(site(**keys_for("htcondor"), cores=4, disk_per_core=disk_per_core))
    assert lab.run("echo ran") == ["ran"]
    (row,) = lab.rows()
    given = remote_schedd.run("condor_q", row["site_id"], "-af", "DiskProvisioned")
    assert lab.slot()["TotalSlotDisk"] == int(given) == megabytes * 1024


def test_a_pilot_that_is_evicted_waits_again_only_if_it_has_not_called(
    lab, keys_for, remote_schedd
):
    gate = lab.public / "gate"
    slow = f'#!/bin/sh\nuntil [ -e {gate} ]; do sleep 0.2; done\nexec /usr/bin/python3 "$@"\n'
    write(lab.public, {"python": slow})
    lab.up(site(**keys_for("htcondor"), python=lab.public / "python", max_cores=2))
    lab.submit(lab.gated_script())
    (row,) = until(lambda: lab.rows(state="starting"))
    remote_schedd.run("condor_qedit", row["site_id"], "Requirements", "false")
    remote_schedd.run("condor_vacate_job", "-fast", row["site_id"])
    until(lambda: lab.rows(tag=row["tag"], state="queued", started=None))

    gate.touch()
    remote_schedd.run("condor_qedit", row["site_id"], "Requirements", "true")
    lab.started()
    assert lab.rows(tag=row["tag"], state="running")
    remote_schedd.run("condor_vacate_job", "-fast", row["site_id"])
    until(lambda: lab.rows(tag=row["tag"], state="ended"))
