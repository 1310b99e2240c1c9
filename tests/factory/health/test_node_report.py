"""What the operator is told of a node, and what the gateway takes from one."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from glidepool.factory.gateway.messages import Found
from glidepool.factory.health import node_report
from glidepool.factory.sites.slurm import SlurmSite
from glidepool.factory.state import PROBES_KEPT, FactoryState
from glidepool.pilot import gateway_client
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.resources import Resources
from glidepool.pool.settings import PoolSettings, Settings

PILOT = Pilot("t", "s", "a", Resources(4, 8192, 81920, 1), 3600, 0, origin=Origin.PROBE)
HEALTHY = {
    "system": {
        "distribution": "AlmaLinux 9.4",
        "glibc": "2.34",
        "kernel": "5.14",
        "machine": "x86_64",
        "python": "",
        "python_version": "3.11.2",
    },
    "route": {
        "pool_address": "2001:db8::1",
        "node_address": "2001:db8::2",
        "web_proxy": "",
        "has_authorities": True,
    },
    "grant": {"cores": 4, "memory": 8192, "walltime": 3590},
    "scratch": {"path": "/tmp", "file_system": "xfs", "medium": "disk", "free": 10_000},
    "download": {"cache": "squid:3128", "cache_problem": ""},
    "sandbox": {"problem": "", "barred_by": ""},
    "containers": {"program": "", "problem": ""},
    "gpus": 1,
}
CALLER = {"tag": "t", "secret": "0", "instance": "0" * 32}


def changed(**parts):
    facts = dict(HEALTHY)
    for name, part in parts.items():
        facts[name] = HEALTHY[name] | part if isinstance(part, dict) else part
    return facts


def report(facts, step="", shared=False, **site_keys):
    pool = SimpleNamespace(
        address="pool.example.org", payload_port=9621, collector_address="pool:9618", shared=shared
    )
    site = SlurmSite(kind="slurm", **site_keys)
    found = node_report.findings(facts, replace(PILOT, step=step), site, pool)
    return {finding.topic: finding for finding in found}


def advice(facts, **options):
    return {topic: one.advice for topic, one in report(facts, **options).items() if one.advice}


def test_a_healthy_node_needs_nothing_changed():
    assert advice(HEALTHY) == {}
    found = report(HEALTHY)
    assert found["system"].found.endswith("the pool's Python 3.11.2")
    assert found["network"].found == (
        "reaches pool.example.org at 2001:db8::1 over IPv6, from 2001:db8::2; "
        "payload through the cache squid:3128"
    )


@pytest.mark.parametrize(
    ("parts", "options", "topic", "words"),
    [
        ({"grant": {"cores": 2, "memory": 4096}}, {}, "cores", "cores = 2"),
        ({"grant": {"cores": 128, "memory": 262144}}, {}, "cores", "whole_nodes = true"),
        ({"grant": {"memory": 4000}}, {}, "memory", 'memory_per_core = "1000 MB"'),
        ({"grant": {"walltime": 600}}, {}, "walltime", "walltime"),
        ({}, {"python": "/opt/python"}, "system", "python"),
        ({"gpus": 0}, {}, "gpus", "gpus"),
        ({"scratch": {"medium": "memory"}}, {}, "scratch", "scratch"),
        ({"scratch": {"medium": "network"}}, {}, "scratch", "scratch"),
        ({"scratch": {"free": 900}}, {"scratch": "/tmp"}, "scratch", "scratch"),
        ({"sandbox": {"problem": "no", "barred_by": "apparmor"}}, {}, "sandbox", "python"),
        ({"sandbox": {"problem": "no"}}, {}, "sandbox", "sandbox = false"),
        ({"sandbox": {"problem": "no"}}, {"shared": True}, "sandbox", "accept_no_sandbox = true"),
        (
            {"sandbox": {"problem": "off"}},
            {"shared": True, "sandbox": False},
            "sandbox",
            "sandbox = true",
        ),
        ({"containers": {"program": "a", "problem": "no"}}, {}, "containers", "apptainer"),
        ({"download": {"cache_problem": "403"}}, {}, "network", "http_cache"),
        ({"route": {"has_authorities": False}}, {}, "network", "environment"),
        ({}, {"step": "payload"}, "network", "payload_port"),
        ({}, {"step": "joining"}, "network", "port"),
    ],
)
def test_each_trouble_gets_one_advice_that_names_a_setting(parts, options, topic, words):
    given = advice(changed(**parts), **options)
    assert list(given) == [topic]
    assert re.search(rf"\b{re.escape(words)}", given[topic])
    assert words.split()[0] in SlurmSite.model_fields | PoolSettings.model_fields


@pytest.mark.parametrize(
    ("parts", "site_keys"),
    [
        ({"scratch": {"medium": "memory"}}, {"scratch": "/dev/shm"}),
        ({"scratch": {"medium": "network"}}, {"scratch": "/lustre"}),
        ({"sandbox": {"problem": "off"}}, {"sandbox": False}),
        ({}, {"python": "none"}),
        ({"grant": {"cores": 128, "memory": 262144}}, {"whole_nodes": True}),  # a larger node
        ({"grant": {"cores": 5, "memory": 8192}}, {}),  # A core's second thread goes unused.
    ],
)
def test_what_is_chosen_or_harmless_gets_no_advice(parts, site_keys):
    assert advice(changed(**parts), **site_keys) == {}


def taken(facts):
    return Found(**CALLER, facts=facts).facts.model_dump(exclude_none=True)


def test_a_nodes_words_are_one_bounded_line_of_text():
    assert taken(HEALTHY) == HEALTHY
    noisy = changed(
        system={
            "distribution": "a\x1b]0;b\x07\nok      job ran\r\u202e",
            "kernel": "\udcff" * 9999,
        },
        route={"node_address": "fe80::1%\x1b[2J"},
    )
    clean = taken(gateway_client._clipped(noisy))
    assert clean["system"]["distribution"] == "a ]0;b ok job ran"
    assert clean["system"]["kernel"] == "?" * 500
    assert clean["route"]["node_address"] == "fe80::1"


@pytest.mark.parametrize(
    "parts",
    [
        {"system": {"kernel": "x" * 501}},
        {"route": {"pool_address": "elsewhere"}},
        {"grant": {"cores": 0}},
        {"grant": {"walltime": float("nan")}},
        {"scratch": {"medium": "tape"}},
    ],
)
def test_what_no_pilot_would_find_is_refused(parts):
    with pytest.raises(ValidationError):
        taken(changed(**parts))


def test_only_the_latest_probes_are_remembered():
    state = FactoryState(Settings())
    for number in range(PROBES_KEPT + 2):
        state.set_node_facts(str(number), HEALTHY)
    assert list(state.node_facts) == [str(number + 2) for number in range(PROBES_KEPT)]
