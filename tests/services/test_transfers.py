"""URL transfers and datasets at a site with a proxy, its own authorities, and servers that fail."""

import os
import ssl
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import classad2
import pytest
from cryptography import x509

from glidepool.frontend.api import Pool
from glidepool.pilot import data_replicas, uploads
from glidepool.pilot.node_network import Network

from support import until
from support.lab import site
from support.services import account
from support.services.grid_identity import Certificate
from support.services.name_server import name_server
from support.services.remote_inputs import SERVED, https_store, run_with_remote_inputs
from support.services.squid import squid

# Runs a command with an /etc of its own, which has the files of the folder $1, and no others of OpenSSL's.
WITH_ETC = """
mount -t overlay -o "lowerdir=$1:/etc" overlay /etc || exit
for name in ssl pki grid-security; do mount --bind "$1/$name" /etc/$name || exit; done
mount --bind "$1/ssl" /usr/lib/ssl || exit
shift; exec "$@"
"""
FIPS_ONLY = b"""
openssl_conf = start
[start]
providers = providers
alg_section = algorithms
[providers]
fips = fips
[fips]
activate = 1
[algorithms]
default_properties = fips=yes
"""
INSTALL = """
import os, sys
from pathlib import Path
from glidepool.factory.pilots import launcher
from glidepool.pilot import node_network, transfer_setup
env = node_network.Network(os.environ).variables
transfer_setup.install(Path(sys.argv[1]), launcher.program(), Path(sys.executable), float(sys.argv[2]), env)
"""


@pytest.fixture
def services():
    """None are needed."""


class Node:
    """A payload on a node that trusts nobody, until a test gives it files for its /etc."""

    def __init__(self, folder, htcondor):
        self.folder = folder
        self.etc = folder / "etc"
        self.put("resolv.conf", b"nameserver 127.0.0.1\n")
        for name in ("ssl", "pki", "grid-security"):
            (self.etc / name).mkdir()
        self.enter = ["unshare", "--mount", "sh", "-c", WITH_ETC, "sh", self.etc]
        with tarfile.open(htcondor / "pilot.tar.gz") as archive:
            archive.extraction_filter = lambda member, path: member
            archive.extractall(folder)

    def put(self, name, content):
        (self.etc / name).parent.mkdir(parents=True, exist_ok=True)
        (self.etc / name).write_bytes(content)

    def install(self, seconds=3600, **variables):
        """Set up the plug-ins, for a pilot that may stay so long."""
        self.env = {"PATH": os.defpath, **variables}
        command = [sys.executable, "-c", INSTALL, self.folder, str(time.time() + seconds)]
        subprocess.run([*self.enter, *command], env=self.env, check=True)

    @contextmanager
    def uploading(self, *urls, plugin="curl_plugin", flags=("-upload",)):
        """Start to upload a file to each URL, as the starter would. Without flags, to download."""
        (self.folder / "result [1]").write_text("made")
        requests = [{"Url": url, "LocalFileName": "result [1]"} for url in urls]
        (self.folder / "in").write_text("".join(repr(classad2.ClassAd(ad)) for ad in requests))
        command = [self.folder / "bin" / plugin, "-infile", "in", "-outfile", "out", *flags]
        env = (
            self.env | {"CONDOR_CURL_MAX_RETRY_ATTEMPTS": "1"}
            if plugin == "curl_once"
            else self.env
        )
        with subprocess.Popen([*self.enter, *command], cwd=self.folder, env=env) as process:
            try:
                yield process
            finally:
                process.kill()

    def upload(self, *urls):
        """The error of each upload, which is empty if it has succeeded."""
        with self.uploading(*urls) as process:
            return self.errors(process)

    def errors(self, process):
        status = process.wait(60)
        results = classad2.parseAds((self.folder / "out").read_text(), classad2.ParserType.New)
        errors = [result.get("TransferError", "") for result in results]
        assert status == any(errors)
        return errors

    def patience(self, url):
        """For how long an upload to this URL would be tried."""
        with self.uploading(url, plugin="curl_once") as process:
            assert process.wait(60) == 1
        return uploads.patience_for(url, (self.folder / "out").read_text(), Network(self.env))


@pytest.fixture
def node(tmp_path, htcondor):
    return Node(tmp_path / "node", htcondor)


class Storage(BaseHTTPRequestHandler):
    """Answers /STATUS with that status. It takes any other path, but not twice.

    With ?PATH after it, the answer names that as its location.
    """

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append(self.path)
        wanted, _, location = self.path[1:].partition("?")
        if wanted.isdigit():
            status = int(wanted)
        elif self.path in self.server.down:
            status = 503
        elif self.path in self.server.stored:
            status = 409
        else:
            self.server.stored[self.path] = content
            status = 201
        self.send_response(status)
        if location:
            self.send_header("Location", location)
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextmanager
def storage(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Storage) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://localhost:{server.server_port}"
        server.asked, server.down, server.stored = [], set(), {}
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def secure(tmp_path):
    """A storage that speaks HTTPS. Its `ca` is also in the hashed folder `ca_folder`."""
    ca = Certificate("CN=Storage CA,O=glidepool", None)
    own = Certificate("CN=Storage", ca, x509.SubjectAlternativeName([x509.DNSName("localhost")]))
    (tmp_path / "server.pem").write_bytes(own.pem + own.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with storage(tls) as server:
        server.ca, server.ca_folder = ca.pem, tmp_path / "hashed"
        server.ca_folder.mkdir()
        (server.ca_folder / "ca.pem").write_bytes(ca.pem)
        subprocess.run(["openssl", "rehash", server.ca_folder], check=True)
        yield server


@pytest.mark.parametrize(
    "place", ["ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt", "ssl/ca-bundle.pem"]
)
def test_https_is_verified_wherever_the_node_keeps_its_authorities(node, secure, place):
    node.put(place, secure.ca)
    node.install()
    right, wrong = node.upload(f"{secure.url}/a", f"https://127.0.0.1:{secure.server_port}/b")
    assert (right, secure.stored) == ("", {"/a": b"made"})
    assert "subject name" in wrong


@pytest.mark.parametrize("has_others", [True, False])
def test_the_grids_authorities_are_trusted_by_default(node, secure, has_others):
    (hashed,) = secure.ca_folder.glob("*.0")
    node.put(f"grid-security/certificates/{hashed.name}", secure.ca)
    if has_others:
        node.put("pki/tls/certs/ca-bundle.crt", Certificate("CN=Other", None).pem)
    node.install()
    assert node.upload(f"{secure.url}/a") == [""]


def test_a_node_without_authorities_gives_up_on_https_and_still_sends_by_http(node, secure):
    node.install()
    with storage() as plain:
        refused, sent = node.upload(f"{secure.url}/a", f"{plain.url}/a")
    assert ("trust anchors" in refused, sent, secure.stored) == (True, "", {})


@pytest.mark.parametrize("name", ["hosts", "services"])
def test_transfers_work_on_a_node_that_cannot_look_itself_up(node, name):
    node.put(name, b"")
    node.install(seconds=0)
    with storage() as plain, name_server():
        assert node.upload(f"http://127.0.0.1:{plain.server_port}/a") == [""]


def test_an_upload_that_can_never_succeed_is_tried_once(node, secure):
    node.put("pki/tls/certs/ca-bundle.crt", Certificate("CN=Other", None).pem)
    node.install()
    with storage() as plain, name_server():
        expected = {
            f"{secure.url}/a": "certificate",
            "http://nowhere.test/a": "nowhere.test",
            "http://localhost:99999/a": "Port number",
            "http://[/a": "URL",
            f"lost+{plain.url}/a": "Credential",
            f"{plain.url}/403": "403",
            f"{plain.url}/409": "409",
            f"{plain.url}/501": "501",
        }
        errors = node.upload(*expected)
    for words, error in zip(expected.values(), errors, strict=True):
        assert words in error
    assert plain.asked == ["/403", "/409", "/501"]


def test_an_upload_that_is_redirected_for_good_or_to_nowhere_fails_at_once(node):
    node.install()
    paths = ["/301?/new", "/308?/new", "/301", "/307"]
    with storage() as plain:
        errors = node.upload(*(plain.url + path for path in paths))
        assert (plain.asked, plain.stored) == (paths, {})
        assert node.patience(f"{plain.url}/307?/new") == uploads.DOUBTFUL
    for path, error in zip(paths, errors, strict=True):
        assert f"redirect ({path[1:4]})" in error


@pytest.mark.parametrize(
    "proxy",
    [
        "http://bob:s3cret@{}",
        "bob:s3cret@{}",
        # libcurl itself quotes a proxy that it cannot use, and cuts a long one short.
        "http://bob:s3cret/\"'\\é@?]s3cret@{}",
        "htp://bob:" + "s3cret" * 60 + "@{}",
    ],
    ids=["plain", "no scheme", "odd letters", "long"],
)
def test_no_result_of_a_transfer_has_the_proxys_password(node, proxy, capfd):
    with storage() as plain:
        address = f"127.0.0.1:{plain.server_port}"
        node.install(
            seconds=0, http_proxy=proxy.format(address), CONDOR_CURL_MAX_RETRY_ATTEMPTS="1"
        )
        plain.down.add("http://store.test/a")
        for flags in (["-upload"], []):
            with node.uploading("http://store.test/a", flags=flags) as process:
                (error,) = node.errors(process)
            assert address in error
            assert "s3c" not in (node.folder / "out").read_text() + "".join(capfd.readouterr())


def test_nor_has_the_error_of_a_datasets_read():
    with storage() as plain:
        network = Network({"http_proxy": f"bob:/s3cret@127.0.0.1:{plain.server_port}"})
        with pytest.raises(OSError, match="501"):
            data_replicas.open_url("http://store.test/a", network=network)


def test_only_the_files_whose_server_is_down_are_sent_again(node):
    node.install()
    with storage() as plain:
        plain.down.add("/late")
        urls = [f"{plain.url}/{name}" for name in ("early", "403", "late")]
        with node.uploading(*urls) as process:
            until(lambda: plain.asked.count("/late") >= 2)
            plain.down.clear()
            early, refused, late = node.errors(process)
    assert (early, "403" in refused, late) == ("", True, "")
    assert plain.stored == {"/early": b"made", "/late": b"made"}
    assert plain.asked.count("/early") == plain.asked.count("/403") == 1


@pytest.mark.parametrize("questions", ["all", "IPv4"])
def test_an_upload_outlasts_its_name_servers_outage(node, questions):
    node.install()
    with storage() as plain, name_server("store.test") as names:
        names.failing = questions
        with node.uploading(f"http://store.test:{plain.server_port}/a") as process:
            until(lambda: "store.test" in _text(node.folder / "out"))
            # The failure has been weighed once the plug-in is tried again, which rewrites this.
            first_try = (node.folder / "in").stat().st_mtime_ns
            until(lambda: process.poll() or (node.folder / "in").stat().st_mtime_ns != first_try)
            names.failing = None
            assert node.errors(process) == [""]


def _text(file):
    return file.read_text() if file.exists() else ""


def test_uploads_end_with_the_pilots_time(node):
    node.install(seconds=0)
    with storage() as plain:
        assert "503" in node.upload(f"{plain.url}/503")[0]


def test_a_proxys_refusal_is_told_from_a_server_that_is_down(lab, node, secure):
    rules = "acl closed port 444\nhttp_access deny closed"
    with name_server(), squid(lab.root / "squid", rules=rules) as proxy:
        node.install(
            http_proxy=proxy.address,
            https_proxy=f"http://me:secret@{proxy.address}",
            X509_CERT_DIR=str(secure.ca_folder),
        )
        assert node.upload(f"{secure.url}/a") == [""]
        for scheme in ("http", "https"):
            assert node.patience(f"{scheme}://127.0.0.1:444/a") == uploads.FINAL
            assert node.patience(f"{scheme}://nowhere.test/a") == uploads.DOUBTFUL
            assert node.patience(f"{scheme}://127.0.0.1:1/a") == uploads.PASSING
    assert "secret" not in (node.folder / "bin/curl_plugin").read_text()


@pytest.mark.parametrize("sandbox", [True, False])
def test_the_nodes_proxy_and_authorities_reach_transfers_datasets_and_jobs(lab, node, sandbox):
    """Only Squid can resolve the store's name."""
    node.put("resolv.conf", b"nameserver 127.0.0.3\n")
    # The node's OpenSSL has a module that ours cannot load.
    node.put("ssl/openssl.cnf", FIPS_ONLY)
    with (
        https_store(lab.public / "store", "store.test") as store,
        name_server("store.test"),
        squid(lab.root / "squid") as proxy,
    ):
        lab.up(site(kind="gated", sandbox=sandbox, environment={"NO_PROXY": "127.0.0.0/8"}))
        env = {
            "OPENSSL_CONF": os.devnull,  # for the node's Python, which has no such module either
            "http_proxy": f"http://{proxy.address}",
            "HTTPS_PROXY": f"http://{proxy.address}",
            "X509_CERT_DIR": str(store.ca_folder),
        }
        site_starts = threading.Thread(
            target=lambda: lab.launch(until(lab.queued_at)[0], env=env, prefix=node.enter)
        )
        site_starts.start()
        script = 'echo $https_proxy $HTTPS_PROXY $no_proxy $HTTP_PROXY; ls "$X509_CERT_DIR"/ca.pem'
        seen = run_with_remote_inputs(lab, store, script, 'environment = "http_proxy=mine"')
        site_starts.join()
        address = f"http://{proxy.address}"
        assert seen.split() == [address, address, "127.0.0.0/8", "mine", str(store.ca_file)]
        assert len(lab.site_status()["warnings"]) == (0 if sandbox else 1)
        log = proxy.folder / "access.log"
        until(lambda: len(log.read_text().splitlines()) >= 2)
    asked = {tuple(line.split()[5:7]) for line in log.read_text().splitlines()}
    assert asked == {("CONNECT", f"store.test:{store.port}")}, "the pool is called directly"


def test_authorities_in_a_home_that_the_sandbox_hides_still_serve(lab):
    """A compute element puts them in a job's session folder, which is its home."""
    home = lab.public / "home"
    lab.cli("init", "--shared")
    with https_store(home) as store:
        environment = {"HOME": str(home), "X509_CERT_DIR": str(store.ca_folder)}
        lab.up("[pool]\nshared = true\n", site(environment=environment))
        laptop = Pool(lab.root / "laptop")
        laptop.log_in(lab.cli("token", account("gp-batch").pw_name).stdout)
        script = f'cat input.txt; ls {home}/server.pem "$X509_CERT_DIR"/ca.pem; true'
        file = lab.submit_file(script, more=f"transfer_input_files = {store.url}/input.txt")
        task = laptop.submit(file.name).task
        assert laptop.wait(task, timeout=120).ok
    printed = b"".join(piece.data for piece in laptop.logs(f"{task}.0"))
    assert printed == SERVED["/input.txt"] + f"{store.ca_file}\n".encode()


def test_a_pilot_on_the_pools_python_sends_results_and_holds_a_job_whose_server_is_untrusted(
    lab, secure
):
    lab.up(site(python="/no/python"))
    with storage() as plain:
        plain.down.add("/result")
        sent, refused = (
            lab.submit(
                "echo made > result", more=f'transfer_output_remaps = "result = {url}/result"'
            )
            for url in (plain.url, secure.url)
        )
        until(lambda: plain.asked)
        plain.down.clear()
        assert lab.pool.wait(sent, timeout=60).ok
    assert plain.stored == {"/result": b"made\n"}
    assert "certificate" in lab.pool.wait(refused, timeout=60).jobs[0].reason


def test_a_user_is_told_of_an_upload_that_is_tried_again_and_of_one_that_is_given_up(lab):
    with storage() as proxy:
        login = f"http://bob:s3cret@127.0.0.1:{proxy.server_port}"
        lab.up(site(environment={"http_proxy": login}))
        url = "http://store.test/result"
        remap = f'transfer_output_remaps = "result = {url}"'
        proxy.down.add(url)
        task = lab.submit("echo printed; echo made > result", more=remap)
        job = f"{task}.0"
        until(lambda: "503" in lab.pool.why(job).reason)
        said = lab.pool.why(job).reason
        assert "program has ended" in said and url in said and "s3cret" not in said
        assert lab.cli("logs", job).stdout == "printed\n"

        proxy.stored[url] = b"another's"
        proxy.down.clear()
        assert not lab.pool.wait(task, timeout=60).ok
        why = lab.pool.why(job)
        assert why.reason == (
            f"{job} is held: its output could not be sent to {url} "
            "(The requested URL returned error: 409). What was not sent has not been kept."
        )
        assert why.next.endswith(f"from the start: glidepool retry {job}")
        until(lambda: not list(lab.root.rglob("result")) and not list(lab.work.rglob("result")))

        proxy.stored.clear()
        lab.cli("retry", job)
        assert lab.pool.wait(task, timeout=60).ok
        assert proxy.stored == {url: b"made\n"}

        fetching = lab.submit("true", more=f"transfer_input_files = {url}")
        reason = lab.pool.wait(fetching, timeout=60).jobs[0].reason
        assert "501" in reason and "s3cret" not in reason

        proxy.down.add(f"{url}s/made")
        proxy.stored[f"{url}s/one"] = proxy.stored[f"{url}s/two"] = b"another's"
        task = lab.submit("echo printed; touch made one two", more=f"output_destination = {url}s")
        until(lambda: "503" in lab.pool.why(f"{task}.0").reason)
        assert lab.cli("logs", f"{task}.0").stdout == "printed\n"
        proxy.down.clear()
        reason = lab.pool.wait(task, timeout=60).jobs[0].reason
        assert f"{url}s/one (The requested URL returned error: 409)" in reason
        assert "|" not in reason
