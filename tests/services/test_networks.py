"""Whole pilots behind NAT, and on nodes of either family of addresses."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
import requests

from support import until
from support.lab import GLIDEPOOL, site
from support.services.networks import FLOATING, PRIVATE, Networks, hairpin_packets
from support.services.remote_inputs import https_store, run_with_remote_inputs

PORTS = (9618, 9620, 9621)
FIXED_PORTS = "port = 9618\ngateway_port = 9620\npayload_port = 9621\n"
OWN_ADDRESSES = "/usr/sbin/ip -brief address show scope global"


@pytest.fixture
def services():
    """None is needed."""


@pytest.fixture
def networks(tmp_path):
    """Asked for before `lab`, it outlasts the pool."""
    with ExitStack() as stack:
        yield Networks(stack, tmp_path)


def start_pilot(lab, name, node, store):
    launcher = lab.root / f"{name}.sh"
    launcher.write_text(lab.cli("pilot-script", name).stdout)
    return lab.launch(launcher, prefix=node.enter, env=store.trust)


def at(name):
    return f'requirements = GlidepoolSite == "{name}"'


def log_in_from(lab, machine):
    """What a remote user on that machine is told."""
    (lab.root / "token").write_text(lab.cli("token").stdout)
    laptop = os.environ | {"GLIDEPOOL_HOME": str(lab.root / "laptop")}
    return machine.run(
        "sh", "-c", '"$@" 2>&1', "sh", GLIDEPOOL, "login", lab.root / "token", env=laptop
    )


def open_dashboard(lab, address):
    command = [GLIDEPOOL, "web", "--address", address, "--folder", lab.root / "web"]
    lab.launched.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    with process.stdout:
        page = requests.get(process.stdout.readline().strip(), timeout=60)
    page.raise_for_status()
    return page


def listening():
    """Where the pool's three ports are open."""
    doors = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    return {(door.ip, door.port) for door in doors if door.port in PORTS}


def on_all_ports(*ips):
    return {(ip, port) for ip in ips for port in PORTS}


def ports_check(lab):
    checks = lab.json("doctor", status=None)
    return next(check for check in checks if check["topic"] == "ports")


def test_a_pool_behind_a_floating_address_serves_a_node_behind_nat_and_its_own_machine(
    networks, lab
):
    with https_store(lab.public / "store", FLOATING) as store:
        router, node = networks.behind_nat(PORTS, store.port)
        pool = f'[pool]\naddress = "{FLOATING}"\n{FIXED_PORTS}'
        lab.configure(pool, site())
        assert "set listen under [pool]" in lab.cli("up", status=1).stderr

        lab.up(f'{pool}listen = "{PRIVATE}"\n', site(), site("far", max_cores=0))
        assert listening() == on_all_ports(PRIVATE)
        start_pilot(lab, "far", node, store)
        assert "192.168.7.2/" in run_with_remote_inputs(lab, store, OWN_ADDRESSES, at("far"))
        assert lab.run("echo $GLIDEPOOL_SITE", more=at("here")) == ["here"]
        assert FLOATING in log_in_from(lab, node)
        assert ports_check(lab)["text"].endswith(f"{PRIVATE} answer; workers call {FLOATING}")
        lab.pool.down()

        assert hairpin_packets(router) == 0
        with pytest.raises(OSError, match=r"No route|timed out"):
            socket.create_connection((FLOATING, PORTS[0]), timeout=2)
        assert hairpin_packets(router) > 0


def test_a_shared_pool_that_listens_everywhere_serves_through_published_ports(networks, lab):
    """As in a container, whose own address is not known beforehand."""
    with https_store(lab.public / "store", FLOATING) as store:
        router, node = networks.behind_nat(PORTS, store.port)
        pool = f'[pool]\nshared = true\naddress = "{FLOATING}"\n{FIXED_PORTS}'
        pool += 'listen = ["0.0.0.0", "::"]\n'
        lab.up(pool, site(), site("far", max_cores=0))
        assert listening() == on_all_ports("0.0.0.0", "::")
        start_pilot(lab, "far", node, store)
        program = "executable = /bin/sh\ntransfer_executable = false\noutput = out.$(name)\n"
        job = f"{program}arguments = \"-c '{OWN_ADDRESSES}'\"\n{at('$(name)')}\n"
        (lab.public / "job.sub").write_text(f"{job}queue name in (far, here)\n")
        as_user = ["setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups"]
        submit = [lab.home.runtime / "bin/condor_submit", "job.sub"]
        networks.pool.run(*as_user, *submit, cwd=lab.public, env=lab.tools.environment())
        assert lab.pool.wait(1, timeout=200).ok
        assert "192.168.7.2/" in (lab.public / "out.far").read_text()
        assert f"{PRIVATE}/" in (lab.public / "out.here").read_text()
        lab.pool.down()
        assert hairpin_packets(router) == 0


def test_a_pool_with_only_ipv6_serves_a_node_a_remote_user_and_its_metrics(networks, lab):
    node = networks.machine()
    networks.cable((networks.pool, "to-node", "2001:db8::1/64"), (node, "uplink", "2001:db8::2/64"))
    with https_store(lab.public / "store", "2001:db8::1") as store:
        pool = f'[pool]\naddress = "2001:db8::1"\nmetrics = "[::1]:9622"\n{FIXED_PORTS}'
        lab.up(pool, site("far", max_cores=0))
        assert listening() == on_all_ports("2001:db8::1")
        start_pilot(lab, "far", node, store)
        addresses = run_with_remote_inputs(lab, store, OWN_ADDRESSES).split()[2:]
        assert addresses == ["2001:db8::2/64"]
        # A job tells its starter of this over the node's own network.
        task = lab.submit("glidepool-step false")
        (job,) = lab.pool.wait(task, timeout=200).jobs
        assert "false (exit code 1)" in job.step
        assert "2001:db8::1" in log_in_from(lab, node)
        assert requests.get("http://[::1]:9622/health", timeout=60).text == "ok\n"
        assert ports_check(lab)["verdict"] == "ok"
        assert open_dashboard(lab, "::1").url.startswith("http://[::1]:")
        lab.pool.down()


@pytest.mark.parametrize("ipv4", ["its own", "floating"])
def test_a_pool_whose_name_has_both_families_serves_a_node_of_each(networks, lab, ipv4):
    with https_store(lab.public / "store", "pool.test") as store:
        pool = f'[pool]\naddress = "pool.test"\n{FIXED_PORTS}'
        if ipv4 == "floating":
            _, four = networks.behind_nat(PORTS, store.port)
            networks.name("pool.test", FLOATING, "2001:db8::1")
            pool += f'listen = ["{PRIVATE}", "2001:db8::1"]\n'
        else:
            four = networks.machine()
            networks.cable(
                (networks.pool, "to-four", "198.51.100.1/24"), (four, "uplink", "198.51.100.2/24")
            )
            networks.name("pool.test", "198.51.100.1", "2001:db8::1")
        six = networks.machine()
        networks.cable(
            (networks.pool, "to-six", "2001:db8::1/64"), (six, "uplink", "2001:db8::2/64")
        )
        lab.up(pool, site("four", max_cores=0), site("six", max_cores=0))
        start_pilot(lab, "four", four, store)
        start_pilot(lab, "six", six, store)
        for name in ("four", "six"):
            (address,) = run_with_remote_inputs(lab, store, OWN_ADDRESSES, at(name)).split()[2:]
            assert (":" in address) == (name == "six")
        lab.pool.down()


def test_a_pilot_names_the_port_that_is_not_forwarded(networks, lab):
    _, node = networks.behind_nat(PORTS[1:], store_port=1)
    pool = f'[pool]\naddress = "{FLOATING}"\nlisten = "{PRIVATE}"\n{FIXED_PORTS}'
    lab.up(pool, site("far", max_cores=0, enrol_timeout="30 s"))
    task = lab.submit("true")
    launcher = lab.root / "far.sh"
    launcher.write_text(lab.cli("pilot-script", "far").stdout)
    lab.launch(launcher, prefix=node.enter)
    until(lambda: "a pilot at far is joining the pool" in lab.pool.why(task).reason)
    words = f"cannot reach the pool's port 9618 at {FLOATING}"
    until(lambda: words in lab.attention())
    assert words in launcher.with_suffix(".out").read_text()


CHOOSE = """
import sys
from glidepool.pilot import endings, startd
try:
    print(startd._network(startd._choose_route(sys.argv[1].split(), 9618)))
except endings.Ended as ended:
    print(ended.detail)
"""


def test_a_node_uses_the_family_in_which_the_pool_answers_or_says_that_it_has_none(networks):
    node = networks.machine()
    both = ("198.51.100.1/24", "2001:db8::1/64")
    networks.cable((networks.pool, "to-node", *both), (node, "uplink", "2001:db8::2/64"))

    def choice(hosts):
        return node.run(sys.executable, "-c", CHOOSE, hosts)

    assert "no route to the pool's HTCondor at 198.51.100.1" in choice("198.51.100.1")
    node.run("ip", "address", "add", "198.51.100.2/24", "dev", "uplink")
    with socket.create_server(("2001:db8::1", 9618), family=socket.AF_INET6):
        assert "POOL_IP = [2001:db8::1]\n" in choice("198.51.100.1 2001:db8::1")
        with socket.create_server(("198.51.100.1", 9618)):
            assert "POOL_IP = 198.51.100.1\n" in choice("2001:db8::1 198.51.100.1")
