"""What `address` and `listen` come to. Names are answered by a stand-in; the addresses that can be bound are real."""

import re
import socket
from ipaddress import ip_address
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.pool import identity, network
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home

NAMES = {
    "debian": ["127.0.1.1"],
    "both": ["::1", "127.0.0.1"],
    "floating": ["2001:db8::9", "203.0.113.9", "203.0.113.8"],
    "mixed": ["127.0.1.1", "fe80::1", "203.0.113.9"],
    "link": ["fe80::1"],
}
SLURM = '[sites.far]\nkind = "slurm"\n'


@pytest.fixture(autouse=True)
def names(monkeypatch):
    real = socket.getaddrinfo

    def look_up(host, port, **options):
        numeric = options | {"flags": socket.AI_NUMERICHOST}
        return [each for ip in NAMES.get(host, [host]) for each in real(ip, port, **numeric)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


def parse(pool, more=""):
    return sites.parse_settings(f"[pool]\n{pool}\n{more}", Path("glidepool.toml"))


def words(ips):
    return " ".join(map(str, ips))


@pytest.mark.parametrize(
    ("address", "listen", "public", "inside", "unserved"),
    [
        ("127.0.0.1", [], "127.0.0.1", "127.0.0.1", ""),
        ("both", [], "127.0.0.1", "127.0.0.1", ""),
        ("floating", ["127.0.0.5"], "203.0.113.8 2001:db8::9", "127.0.0.5", "2001:db8::9"),
        ("floating", ["0.0.0.0"], "203.0.113.8 2001:db8::9", "127.0.0.1", "2001:db8::9"),
        ("mixed", ["0.0.0.0"], "203.0.113.9", "127.0.0.1", ""),
    ],
)
def test_workers_call_the_address_and_this_machine_calls_where_it_listens(
    address, listen, public, inside, unserved
):
    found = network.find(address, listen)
    assert list(map(words, (found.public, found.inside, found.unserved))) == [
        public,
        inside,
        unserved,
    ]


def test_a_name_whose_ipv6_address_is_anothers_still_serves_ipv4(monkeypatch):
    monkeypatch.setattr(network, "is_own", lambda ip: ip == ip_address("203.0.113.9"))
    found = network.find("floating", [])
    assert (words(found.public), words(found.unserved)) == ("203.0.113.9", "2001:db8::9")
    with pytest.raises(GlidepoolError, match="IPv6 is turned off"):
        network.find("floating", ["::"])


@pytest.mark.parametrize(
    ("address", "listen", "message"),
    [
        ("floating", [], 'set listen under [pool] to this machine\'s own address, or to "0.0.0.0"'),
        ("2001:db8::9", [], 'or to "::"'),
        ("floating", ["203.0.113.9"], "pool.listen: 203.0.113.9 is not an address of this machine"),
        ("nowhere", ["0.0.0.0"], "pool.address: cannot find the address of nowhere"),
        ("link", [], "only a link-local address"),
    ],
)
def test_an_address_that_cannot_work_is_refused_with_its_cure(address, listen, message):
    with pytest.raises(GlidepoolError, match=re.escape(message)):
        network.find(address, listen)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('address = "0.0.0.0"', "set listen to '0.0.0.0'"),
        ('address = "[::]"', "set listen to '::'"),
        ('address = "pool:9618"', 'address = "pool" and port = 9618'),
        ('address = "my pool"', "not a host name or an IP address"),
        ('address = "[2001:db8::1]:9618"', 'address = "[2001:db8::1]" and port = 9618'),
        ('address = "2001:db8::g"', "not an IPv4 or IPv6 address"),
        ('address = "fe80::1%eth0"', "one link only"),
        ('listen = "eth0"', "pool.listen: 'eth0' is not an IPv4 or IPv6 address"),
        ('listen = ["10.0.0.1", "10.0.0.2"]', "at most one IPv4 address"),
        ('listen = ["10.0.0.1", "::"]', "should be two addresses of this machine"),
        ('metrics = "::1:9622"', "[::1]:9622"),
    ],
)
def test_a_mistake_in_an_address_is_named(line, message):
    with pytest.raises(GlidepoolError, match=re.escape(message)):
        parse(line)


@pytest.mark.parametrize(
    ("pool", "doubt"),
    [
        ('address = "floating"\nlisten = "127.0.0.1"', "only if a port forwarder on this machine"),
        ('address = "203.0.113.9"\nlisten = ["127.0.0.1", "::1"]', "only on 127.0.0.1 and ::1"),
        ('listen = "0.0.0.0"', "address under [pool] is not set"),
        ('listen = "10.0.0.5"', "tells workers to call 127.0.0.1"),
        ('address = "floating"\nlisten = "0.0.0.0"', ""),
        ('address = "127.0.0.1"\nlisten = "0.0.0.0"', ""),
        ('address = "nowhere"\nlisten = "127.0.0.1"', ""),
        ('address = "floating"', ""),
        ('listen = "127.0.0.1"', ""),
    ],
)
def test_an_address_and_a_listen_that_do_not_fit_are_doubted(pool, doubt):
    found = identity.doubts(parse(pool).pool)
    assert [doubt in each for each in found] == ([True] if doubt else [])


def test_ipv6_addresses_are_taken_wherever_a_host_is_and_are_remembered(tmp_path):
    pool = parse(
        'address = "[2001:DB8:0::1]"\nlisten = "::"\nport = 9618\nledger = "postgresql://me@[::1]:5432/x"'
    ).pool
    home = Home(tmp_path)
    chosen = identity.choose(home, pool)
    identity.remember(home, chosen)
    assert identity.recall(home) == chosen
    assert chosen.collector_address == "[2001:db8::1]:9618"
    existing = parse('existing = { collector = "[2001:db8::2]", trust_domain = "x" }').pool.existing
    assert network.split(existing.collector, 9618) == ("2001:db8::2", 9618)


@pytest.mark.parametrize("host", ["pool.example.org", "192.0.2.1", "2001:db8::1"])
def test_a_host_and_its_port_come_apart_as_they_were_joined(host):
    assert network.split(network.host_port(host, 80)) == (host, 80)


@pytest.mark.parametrize(
    ("address", "far"),
    [("debian", ["far"]), ("both", ["far"]), ("::1", ["far"]), ("mixed", []), ("nowhere", [])],
)
def test_loopback_is_known_by_where_a_name_leads(address, far):
    assert sites.out_of_reach(parse(f'address = "{address}"', SLURM)) == far
