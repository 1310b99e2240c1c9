"""Reports, metrics, the log and the doctor."""

import csv
import json
import os
import socket
import subprocess
import sys
import time

import jwt
import pytest
import requests

from glidepool.pool import identity

from support import until
from support.lab import check, site


def test_a_report_has_every_class_by_any_key_in_any_form(lab):
    nodes = site(cores=1, max_cores=2, nodes=["sick", "fine"])
    lab.up(nodes, "[vos.cdf]\n", check("disk", "test $GLIDEPOOL_NODE = fine"))
    assert "No pilot ran" in lab.cli("report").stderr
    lab.submit("sleep 3", more="accounting_group_user = alice")
    lab.submit("sleep 3; false", more="accounting_group_user = bob\n+GlidepoolRerun = false")
    lab.pool.wait(timeout=120)
    lab.submit(lab.gated_script(), more="accounting_group_user = carol")
    lab.started()
    until(
        lambda: [
            row for row in lab.rows("attempts", user="carol") if row["start"] < time.time() - 2
        ]
    )
    lab.pool.pause_site("here")
    lab.pool.down(now=True)
    lab.up()
    report = lab.json("report", "--by", "user")
    classes = {row["user"]: [name for name in list(row)[2:] if row[name]] for row in report["rows"]}
    assert {"startup", "checks"} <= set(classes.pop("")) <= {"startup", "idle", "checks"}
    assert classes == {"alice": ["useful"], "bob": ["failed"], "carol": ["lost"]}
    (row,) = csv.DictReader(
        lab.cli("report", "--by", "site,vo", "--since", "1h", "--csv").stdout.splitlines()
    )
    assert (row["site"], row["vo"]) == ("here", "cdf")
    assert float(row["allocated"]) == pytest.approx(report["total"]["allocated"], abs=1e-4)
    assert lab.cli("report").stdout.splitlines()[-1].startswith("total")
    assert lab.json("report", "--since", "2020-01", "--until", "2020-02")["rows"] == []
    assert "did you mean 'site'" in lab.cli("report", "--by", "sites", status=1).stderr
    assert (
        "ends before it begins"
        in lab.cli("report", "--since", "1h", "--until", "2h", status=1).stderr
    )

    lines = list(map(json.loads, lab.home.factory_log.read_text().splitlines()))
    assert {
        line["node"] for line in lines if line.get("ending") == "check" and line["site"] == "here"
    } == {"sick"}


def test_metrics_and_health_are_served_only_where_the_settings_say(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
        lab.up(site())
        lab.configure(f'[pool]\nmetrics = "{address}"\n', site())
        until(lambda: "or set pool.metrics" in str(lab.pool.status()["problems"]))
    lab.up(f'[pool]\nmetrics = "{address}"\n\n', site())
    web = requests.Session()
    web.trust_env = False
    lab.run(more="accounting_group_user = alice")
    line = 'glidepool_attempts_total{outcome="succeeded",site="here",vo="everybody"} 1.0'
    until(lambda: line in web.get(f"http://{address}/metrics").text)
    assert ("alice" in lab.cli("metrics").stdout, web.get(f"http://{address}/health").text) == (
        False,
        "ok\n",
    )

    tool = lab.home.runtime / "bin/condor_q"
    tool.rename(tool.with_suffix(".away"))
    try:
        until(lambda: lab.pool.status() and web.get(f"http://{address}/health").status_code == 503)
        assert 'glidepool_problem{part="HTCondor"} 1.0' in lab.pool.metrics()
    finally:
        tool.with_suffix(".away").rename(tool)
    lab.up(site())
    with pytest.raises(requests.ConnectionError):
        web.get(f"http://{address}/health")


def test_the_log_rotates_and_stays_private(tmp_path):
    write = "logs.LARGEST = 1000; logs.start(Path('log'), False); [logging.warning('a\\nb') for _ in range(200)]"
    head = "import logging; from pathlib import Path; from glidepool.factory import logs; "
    subprocess.run([sys.executable, "-c", head + write], cwd=tmp_path, check=True)
    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == dict.fromkeys(
        ("log", "log.1", "log.2", "log.3"), 0o600
    )
    line = json.loads((tmp_path / "log.1").read_text().splitlines()[0])
    assert (line["message"], line["level"]) == ("a\nb", "warning")


def test_the_doctor_names_each_fault_and_its_cure(lab):
    def faults(status=1):
        found = [line for line in lab.json("doctor", status=status) if line["verdict"] == "failed"]
        assert all(line["next"] for line in found)
        return {line["topic"]: line["text"] for line in found}

    lab.up(site())
    assert faults(status=0) == {}
    lab.stand_in("sbatch", "echo 'Invalid account' >&2; exit 1")
    lab.stand_in("squeue", "true")
    lab.up(site(kind="slurm"))
    lab.submit()
    until(lambda: lab.site_status()["failures"])
    until(lambda: "Invalid account" in lab.cli("doctor", status=None).stdout)
    lab.pool.down()

    (token := lab.root / "token").write_text(
        jwt.encode({"exp": 1}, jwt.PyJWK({"kty": "oct", "k": "k" * 44}), "HS256")
    )
    lab.configure(site(kind="arc", host="ce.example.org", token=token))
    os.utime(lab.home.factory_log, (time.time() + 7200,) * 2)
    (lab.home.runtime / "bin/condor_version").unlink()
    with socket.create_server(("127.0.0.1", identity.recall(lab.home).gateway_port)):
        found = faults()
    assert found.keys() == {"runtime", "ports", "credentials", "clock", "daemons"}
    assert ("gateway_port" in found["ports"], "expired" in found["credentials"]) == (True, True)
    lab.configure("[pool]\nadress = 1\n")
    assert "did you mean 'address'" in faults()["settings"]
