"""Which proxies and authorities a node's variables name."""

import pytest

from glidepool.pilot import node_network
from glidepool.pilot.node_network import Network


@pytest.fixture(autouse=True)
def no_grid(monkeypatch, tmp_path):
    monkeypatch.setattr(node_network, "GRID_CA_FOLDER", str(tmp_path / "grid"))


@pytest.mark.parametrize(
    ("node", "site", "expected"),
    [
        ({"HTTP_PROXY": "upper"}, {}, "upper"),
        ({"HTTP_PROXY": "upper", "http_proxy": "lower"}, {}, "lower"),
        ({"http_proxy": "node"}, {"HTTP_PROXY": "site"}, "site"),
        ({"HTTP_PROXY": "node", "SECRET": "x"}, {"http_proxy": ""}, None),
    ],
)
def test_a_proxy_is_passed_on_in_both_cases_and_the_site_has_the_last_word(node, site, expected):
    wanted = {"http_proxy": expected, "HTTP_PROXY": expected} if expected else {}
    assert Network(node, site).variables == wanted


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "example.org", False),
        ("*", "example.org", True),
        ("other.org, .Example.org", "data.example.org:8443", True),
        ("example.org", "example.org", True),
        ("example.org", "bad-example.org", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("10.0.0.0/8,fd00::/8", "[fd00::1]:8443", True),
    ],
)
def test_no_proxy_names_domains_and_networks(no_proxy, host, is_direct):
    network = Network({"https_proxy": "squid:3128", "no_proxy": no_proxy})
    assert network.proxy_for(f"https://{host}/file") == (None if is_direct else "squid:3128")
    assert network.proxy_for(f"http://{host}/file") is None


def test_the_pools_own_machine_fetches_the_payload_without_its_proxy():
    network = Network({"http_proxy": "squid:3128"})
    assert network.cache_for("http://127.0.0.1:9620/payload") is None
    assert network.cache_for("http://192.0.2.1:9620/payload") == "squid:3128"


def test_the_grids_folder_is_named_only_if_it_is_there_and_no_other_is(tmp_path):
    assert Network({}).variables == {}
    (tmp_path / "grid").mkdir()
    assert Network({}).variables == {"X509_CERT_DIR": str(tmp_path / "grid")}
    assert Network({"X509_CERT_DIR": "/mine"}).trust_paths == ["/mine"]


def test_a_file_of_authorities_that_is_missing_or_empty_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    (tmp_path / "full").write_text("certificates")
    names = [str(tmp_path / name) for name in ("missing", "empty", "full")]
    monkeypatch.setattr(node_network, "CA_FILES", names)
    assert Network({"SSL_CERT_FILE": str(tmp_path)}).ca_file == names[2]
