"""How a launcher chooses a Python, and gets the pool's when the node has none that will do."""

import re
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from glidepool.pool import identity

from support import until
from support.lab import kill, shared_pool, site
from support.services.squid import squid
from support.services.trees import NEW_PYTHON, tree

ODD_FOLDER = "it's `id` *"
pool = shared_pool(
    site("named", max_cores=0, python="/no/python"),
    site(max_cores=0),
    site("odd", max_cores=0, scratch=f"${{BASE}}/{ODD_FOLDER}"),
)
either_fetcher = pytest.mark.parametrize("fetcher", ["curl", "python"])


@pytest.fixture(autouse=True)
def services():
    """These tests need none."""


class Launch:
    """A real launcher whose last line, in the place of starting a pilot, says which Python it got."""

    def __init__(self, lab, name="here", then=""):
        self.lab = lab
        whole = lab.cli("pilot-script", name).stdout
        self.secret = re.search(r'"secret": "(\w+)"', whole)[1]
        last_line = f"print('on', sys.executable, flush=True); {then}"
        self.text = re.sub(r"(?m)^start\(json.*", last_line, whole)
        self._file = lab.public / f"launcher{len(list(lab.public.glob('launcher*')))}.sh"
        self._file.touch()

    def start(self, node=None, **env):
        return self.lab.launch(self._file, self.text, env, node.enter if node else ())

    def run(self, node=None, status=0, **env):
        assert self.start(node, **env).wait(200) == status, self.output()
        return self.output()

    def output(self):
        return self._file.with_suffix(".out").read_text().strip()


def node_with(lab, fetcher):
    return tree(lab.public / "node", "2.28", [lab.scratch], **{fetcher: True})


def is_the_pools(output, place):
    return re.fullmatch(rf"on {re.escape(str(place))}/gpfffe/python-.*/glidepool-python", output)


@contextmanager
def mounted(folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def bad_cache(answer):
    """A cache that gives every request to `answer`. Yields its address, and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            answer(self.wfile)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pool
def test_a_python_that_needs_the_sites_library_path_only_fetches_ours(lab):
    node = tree(lab.public / "node", "2.28", [lab.scratch, NEW_PYTHON])
    (node.root / "usr/bin/python3").symlink_to(NEW_PYTHON / "bin/python3")
    launch = Launch(lab, then="print(os.environ['LD_LIBRARY_PATH'])")
    assert launch.run(node, LD_LIBRARY_PATH="/module") == "on /usr/bin/python3\n/module"
    (node.root / "module").mkdir()
    for library in node.root.glob("usr/lib64/libutil*"):
        library.rename(node.root / "module" / library.name)
    chosen, path = launch.run(node, LD_LIBRARY_PATH="/module").splitlines()
    assert is_the_pools(chosen, lab.scratch)
    assert path == "/module"


@pool
def test_root_fetches_it_and_runs_it_as_nobody(lab):
    launch = Launch(lab, "named", then="print(os.getuid(), os.stat(sys.executable).st_uid)")
    chosen, ids = launch.run().splitlines()
    assert is_the_pools(chosen, lab.scratch)
    assert ids == "65534 65534"
    assert len(launch.text) < 16_000, "a cloud takes no larger start-up script"


@pool
@either_fetcher
def test_a_sites_cache_gets_it_from_the_pool_once(lab, fetcher):
    node, launch = node_with(lab, fetcher), Launch(lab)
    with squid(lab.public / "squid") as cache:
        for variable in ("OSG_SQUID_LOCATION", "http_proxy"):
            assert is_the_pools(launch.run(node, **{variable: cache.address}), lab.scratch)
    results = re.findall(r"TCP_\w*(HIT|MISS)/200", (cache.folder / "access.log").read_text())
    pieces = len(results) // 2
    assert pieces > 1
    assert results == ["MISS"] * pieces + ["HIT"] * pieces


def endless(client):
    try:
        while True:
            client.write(bytes(1 << 20))
    except OSError:
        return


@pool
@either_fetcher
def test_what_a_cache_makes_up_is_not_run(lab, fetcher):
    node, launch = node_with(lab, fetcher), Launch(lab)
    for answer in (lambda client: client.write(b"not Python"), endless):
        with bad_cache(answer) as (address, asked):
            assert is_the_pools(launch.run(node, http_proxy=address), lab.scratch)
        assert asked


@pool
@either_fetcher
def test_a_gateway_with_another_certificate_is_refused_at_once(lab, fetcher):
    launch = Launch(lab)
    launch.text = re.sub(r"sha256//\S+", f"sha256//{'A' * 43}=", launch.text)
    launch.text = re.sub(r'!= "[0-9a-f]{64}"', '!= "another"', launch.text)
    assert launch.run(node_with(lab, fetcher), status=1).endswith("is not the pool's")


@pool
def test_a_place_that_will_not_do_is_passed_over_or_named(lab):
    node, launch = node_with(lab, "curl"), Launch(lab)
    with mounted(node.root / "tmp", "noexec"):
        assert is_the_pools(launch.run(node, TMPDIR="/no/such"), "/var/tmp")
        with mounted(node.root / "var/tmp", "size=8m"):
            output = launch.run(node, status=1, TMPDIR="/no/such")
            assert not list(node.root.rglob("gpfffe"))
    assert re.search(
        "cannot be used: /no/such is not a folder that the pilot can write to; "
        r"/tmp does not let programs run; /var/tmp has less than \d+ MB free$",
        output,
    )


@pool
def test_the_sites_scratch_comes_first_and_only_its_variables_act(lab):
    node = node_with(lab, "curl")
    (node.root / "tmp" / ODD_FOLDER).mkdir()
    (node.root / "tmp" / ODD_FOLDER).chmod(0o777)
    assert is_the_pools(Launch(lab, "odd").run(node, BASE="/tmp"), f"/tmp/{ODD_FOLDER}")


@pool
def test_what_a_node_lacks_is_named(lab):
    node, launch = node_with(lab, "curl"), Launch(lab)
    tools = node.root / "usr/bin"
    (tools / "sha256sum").unlink()
    with bad_cache(endless) as (address, asked):
        assert is_the_pools(launch.run(node, http_proxy=address), lab.scratch)
    assert not asked, "nothing could have checked what the cache sent"
    (tools / "dd").unlink()
    assert launch.run(node, status=1).endswith("this node has no dd")
    (tools / "uname").unlink()
    (tools / "uname").write_text("#!/bin/sh\necho riscv64\n")
    (tools / "uname").chmod(0o755)
    assert "the node is riscv64, and the pool's" in launch.run(node, status=1)
    (tools / "curl").unlink()
    assert "neither curl nor any Python 3" in launch.run(node, status=1)


@pool
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_launcher_that_is_ended_while_it_fetches_leaves_nothing_and_shows_no_secret(lab, how):
    launch, is_over = Launch(lab), threading.Event()
    with bad_cache(lambda client: is_over.wait(60)) as (address, asked):
        process = launch.start(node_with(lab, "curl"), http_proxy=address)
        until(lambda: asked)
        assert list(lab.scratch.iterdir())
        assert not any(launch.secret in " ".join(each.cmdline()) for each in lab.processes())
        process.send_signal(how)
        until(lambda: not list(lab.scratch.iterdir()), 10)
        is_over.set()


@pool
def test_the_next_launcher_clears_a_dead_ones_python_and_never_a_live_ones(lab):
    node = node_with(lab, "curl")
    dead, live = Launch(lab, then="time.sleep(600)"), Launch(lab, then="time.sleep(600)")
    victim = dead.start(node)
    until(dead.output)
    (left,) = lab.scratch.glob("*/*")
    kill([each for each in lab.processes() if str(left) in each.cmdline()])  # its janitor
    victim.kill()
    victim.wait()
    live.start(node)
    until(live.output)
    (kept,) = lab.scratch.glob("*/*")
    assert kept != left
    Launch(lab).run(node)
    assert list(lab.scratch.glob("*/*")) == [kept]


def test_a_launcher_waits_for_a_factory_that_restarts_and_reaches_it_over_ipv6(lab):
    lab.up('[pool]\naddress = "::1"\n', site(max_cores=0))
    launch, port = Launch(lab), identity.recall(lab.home).gateway_port
    curl = ["curl", "-fsgk", "--noproxy", "*", f"https://[::1]:{port}/python"]
    script = subprocess.check_output(curl)
    nodes = [
        tree(lab.public / fetcher, "2.28", [lab.scratch], **{fetcher: True})
        for fetcher in ("curl", "python")
    ]
    is_stopped = threading.Event()
    # One has its script already as the factory stops, and the other has yet to ask.
    with bad_cache(lambda client: is_stopped.wait(60)) as (address, asked):
        early = launch.start(nodes[0], http_proxy=address)
        until(lambda: asked)
        lab.stop_factory()
        is_stopped.set()
        late = launch.start(nodes[1])
        for process in (early, late):
            children = psutil.Process(process.pid).children
            until(lambda: any(child.name() == "sleep" for child in children()))  # noqa: B023
        lab.up()
        assert (early.wait(200), late.wait(200)) == (0, 0)
    assert subprocess.check_output(curl) == script, "what caches hold is still of use"
    assert not list(lab.scratch.iterdir())
