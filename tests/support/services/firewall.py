"""A worker node behind a firewall: nothing connects to it, and it connects only to a few ports."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import daemon

RULES = """
table inet firewall {{
    chain input {{
        type filter hook input priority filter; policy drop;
        iif lo accept
        ct state established,related accept
    }}
    chain output {{
        type filter hook output priority filter; policy drop;
        oif lo accept
        {allowed}
    }}
}}
"""


@dataclass
class Node:
    enter: list[str]  # put before a command to run it on the node
    pool_address: str = "198.51.100.1"
    address: str = "198.51.100.2"


def run(*command, **options):
    subprocess.run(command, check=True, text=True, **options)


@contextmanager
def far_network():
    """A second network, one at a time."""
    with ExitStack() as stack:
        holder = stack.enter_context(
            daemon(["unshare", "--net", "sleep", "infinity"], Path(os.devnull))
        )
        network = Path(f"/proc/{holder.pid}/ns/net")
        until(
            lambda: not network.samefile("/proc/self/ns/net")
        )  # or the rules would land on our side
        node = Node(["nsenter", f"--net={network}"])
        run(
            "ip",
            "link",
            "add",
            "to-node",
            "type",
            "veth",
            "peer",
            "name",
            "to-pool",
            "netns",
            str(holder.pid),
        )
        stack.callback(
            run, "ip", "link", "delete", "to-node"
        )  # the kernel would, but only some time later
        for prefix, link, address in (
            ([], "to-node", node.pool_address),
            (node.enter, "to-pool", node.address),
        ):
            run(*prefix, "ip", "address", "add", f"{address}/24", "dev", link)
            run(*prefix, "ip", "link", "set", link, "up")
        run(*node.enter, "ip", "link", "set", "lo", "up")
        yield node


@contextmanager
def firewall(node, rules):
    """Packets are dropped, so a forbidden connection hangs until it times out."""
    run(*node.enter, "nft", "--file", "-", input=rules)
    try:
        yield node
    finally:
        run(*node.enter, "nft", "flush", "ruleset")


@contextmanager
def firewalled_node(outbound_ports):
    allowed = "\n".join(f"tcp dport {port} accept" for port in outbound_ports)
    with far_network() as node, firewall(node, RULES.format(allowed=allowed)):
        yield node


def cut_off(node):
    return firewall(
        node, RULES.format(allowed="").replace("ct state established,related accept", "")
    )
