"""What real pilots find on their nodes, and what `site test` says of it."""

import os
import platform
import socket

from support import until
from support.lab import check, site


def findings(result):
    return {finding["topic"]: finding for finding in result["findings"]}


def test_a_healthy_node_gets_a_short_report_with_nothing_to_change(lab):
    lab.up(site(cores=1))
    stages, found = lab.cli("site", "test", "here").stdout.split("\n\n")
    assert [line.split()[0] for line in stages.splitlines()] == ["ok"] * 6
    heading, *lines = found.splitlines()
    assert heading == f"Found on {socket.gethostname()}"
    said = dict(line.split(None, 1) for line in lines)
    assert list(said) == [
        "system",
        "cores",
        "memory",
        "scratch",
        "sandbox",
        "containers",
        "network",
    ]
    assert f"{os.confstr('CS_GNU_LIBC_VERSION')}, Linux {platform.release()}" in said["system"]
    assert platform.freedesktop_os_release()["PRETTY_NAME"] in said["system"]
    assert (said["cores"], said["memory"]) == ("1, as asked", "512 MB, as asked")
    assert said["scratch"].startswith(f"{lab.scratch}, on disk")
    assert said["sandbox"] == "works"
    assert said["network"] == "reaches 127.0.0.1 over IPv4, from 127.0.0.1; payload direct"


def test_what_needs_changing_is_named_as_far_as_the_pilot_got(lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody_there = f"127.0.0.1:{closed.getsockname()[1]}"
        stingy = {
            "SLURM_CPUS_ON_NODE": "1",
            "SLURM_MEM_PER_CPU": "256",
            "https_proxy": f"http://me:hunter2@{nobody_there}/",
        }
        lab.up(
            site("sick", environment=stingy, http_cache=nobody_there),
            site("full", min_scratch="900 TB", python="/no/python"),
            check("software", "false", sites="sick"),
        )
        result = lab.json("site", "test", "sick", status=1)
    assert result["failed"] == "checks"
    assert result["facts"]["grant"]["memory"] == 256
    found = findings(result)
    assert list(found) == ["system", "cores", "memory", "scratch", "network"]
    assert found["cores"]["found"] == "1 granted, 2 asked"
    assert 'memory_per_core = "256 MB"' in found["memory"]["advice"]
    assert "http_cache" in found["network"]["advice"]
    assert found["network"]["found"].endswith(f"web proxy {nobody_there}")
    assert "hunter2" not in str(result)

    result = lab.pool.test_site("full", timeout=120)
    assert result.failed == "payload"
    (scratch,) = [finding for finding in result.findings if finding.topic == "scratch"]
    assert "min_scratch" in scratch.advice
    assert "the pool's Python" in result.findings[0].found
    assert "/no/python does not work" in result.findings[0].advice


def test_a_job_is_told_of_an_amd_gpu_by_rocms_variable_alone(lab):
    lab.up(site(kind="gated", gpus=2))
    script = "env | grep -E '_VISIBLE_DEVICES|_ORDINAL'"
    with_gpu = lab.submit(script, more="request_gpus = 2")
    lab.launch(until(lab.queued_at)[0], env={"ROCR_VISIBLE_DEVICES": "2,GPU-0123456789abcdef"})
    ((name, devices),) = [line.split("=") for line in lab.outputs(with_gpu)[0].splitlines()]
    assert name == "ROCR_VISIBLE_DEVICES"
    assert set(devices.split(",")) == {"2", "GPU-0123456789abcdef"}
    assert lab.run(script) == ["ROCR_VISIBLE_DEVICES=10000"]  # HTCondor's word for none
