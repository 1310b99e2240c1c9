"""Machines in networks of their own, and the cables and routers between them. The tests' own network is the pool's."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import daemon

FLOATING = "203.0.113.10"
PRIVATE = "10.1.0.2"
# As a cloud does it: only what comes from outside is forwarded, and only to some ports.
POOLS_ROUTER = """
table ip nat {{
    counter hairpin {{}}
    chain prerouting {{
        type nat hook prerouting priority dstnat;
        iifname outside ip daddr {floating} tcp dport {{ {ports}, {store} }} dnat to {private}
        iifname inside ip daddr {floating} tcp dport {{ {ports} }} counter name hairpin
    }}
    chain forward {{
        type filter hook forward priority filter; policy drop;
        ct status dnat accept
    }}
}}
"""
SITES_ROUTER = """
table ip nat {
    chain postrouting {
        type nat hook postrouting priority srcnat;
        oifname outside masquerade
    }
    chain forward {
        type filter hook forward priority filter; policy drop;
        iifname inside accept
        ct state established,related accept
    }
}
"""


@dataclass(frozen=True)
class Machine:
    """One network namespace, known by a process in it."""

    pid: int

    @property
    def enter(self):
        """Put before a command to run it there."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, *command, **options):
        done = subprocess.run(
            [*self.enter, *map(str, command)], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def route(self, to, via):
        self.run("ip", "route", "add", to, "via", via)

    def forward(self, rules):
        self.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.run("nft", "--file", "-", input=rules)


class Networks:
    """All that it makes lasts as long as `stack`."""

    def __init__(self, stack: ExitStack, folder: Path):
        self._stack, self._folder = stack, folder
        self.pool = Machine(os.getpid())

    def machine(self):
        command = ["unshare", "--net", "sleep", "infinity"]
        # With the test's environment, a pool would take it for a process of its own.
        holder = self._stack.enter_context(daemon(command, Path(os.devnull), env={}))
        until(lambda: not Path(f"/proc/{holder.pid}/ns/net").samefile("/proc/self/ns/net"))
        machine = Machine(holder.pid)
        machine.run("ip", "link", "set", "lo", "up")
        return machine

    def cable(self, one, other):
        """Each end is a machine, the link's name there, and its addresses."""
        (near, name, *_), (far, far_name, *_) = one, other
        near.run("ip", "link", "add", name, "type", "veth", "peer", far_name, "netns", far.pid)
        self._stack.callback(near.run, "ip", "link", "delete", name)
        for machine, link, *addresses in (one, other):
            for address in addresses:
                at_once = ["nodad"] if ":" in address else []
                machine.run("ip", "address", "add", address, "dev", link, *at_once)
            machine.run("ip", "link", "set", link, "up")

    def name(self, name, *addresses):
        """Give a name its addresses, on all machines."""
        hosts = self._folder / "hosts"
        lines = "".join(f"{address} {name}\n" for address in addresses)
        hosts.write_text(Path("/etc/hosts").read_text() + lines)
        self._stack.enter_context(_in_place_of(hosts, "/etc/hosts"))

    def behind_nat(self, pool_ports, store_port):
        """Put the pool behind a floating address. Returns its router, and a node behind a site's."""
        pools, sites, node = self.machine(), self.machine(), self.machine()
        self.cable((self.pool, "to-router", f"{PRIVATE}/24"), (pools, "inside", "10.1.0.1/24"))
        self.cable((pools, "outside", "203.0.113.1/24"), (sites, "outside", "203.0.113.2/24"))
        self.cable((sites, "inside", "192.168.7.1/24"), (node, "uplink", "192.168.7.2/24"))
        self.pool.route("203.0.113.0/24", "10.1.0.1")
        sites.route(FLOATING, "203.0.113.1")
        node.route("default", "192.168.7.1")
        pools.run("ip", "route", "add", "unreachable", FLOATING)
        ports = ", ".join(map(str, pool_ports))
        pools.forward(
            POOLS_ROUTER.format(floating=FLOATING, private=PRIVATE, ports=ports, store=store_port)
        )
        sites.forward(SITES_ROUTER)
        return pools, node


def hairpin_packets(router):
    """How many the pool's machine has sent to its own ports at the floating address."""
    listed = json.loads(router.run("nft", "--json", "list", "counter", "ip", "nat", "hairpin"))
    return listed["nftables"][-1]["counter"]["packets"]


@contextmanager
def _in_place_of(file, original):
    subprocess.run(["mount", "--bind", file, original], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", original], check=True)
