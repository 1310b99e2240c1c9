"""A pilot's checks, payload and scratch folder."""

import hashlib
import http.server
import io
import os
import platform
import socket
import subprocess
import tarfile
import threading
from dataclasses import dataclass

import pytest

from glidepool.pilot import checks, payload, scratch
from glidepool.pilot.endings import Ended
from glidepool.pilot.protocol import Payload


def test_a_failed_check_gives_its_name_and_the_end_of_its_output(tmp_path):
    command = ["sh", "-c", "seq 50000; printf 'caf\\351' >&2; exit 4"]
    with pytest.raises(Ended) as failed:
        checks.run("software", command, 30, tmp_path, os.environ)
    assert failed.value.step == "software"
    assert failed.value.detail.endswith("50000\ncaf\ufffd (exit status 4)")
    assert len(failed.value.detail) < 1600


@pytest.mark.parametrize(
    ("memory", "offset", "folder", "step"),
    [
        (1024, 7200, ".", "clock"),
        (64, 0, ".", "memory"),
        (1024, 90, "missing", "temp"),
        (1024, -90, ".", "process"),
    ],
)
def test_each_built_in_check_can_fail(tmp_path, memory, offset, folder, step):
    with pytest.raises(Ended) as failed:
        checks.built_in(tmp_path / folder, memory, offset, {})
    assert failed.value.step == step


@dataclass
class Served:
    """A payload's description, and what its server answers. A test may change the answer."""

    description: Payload
    content: bytes
    status: int = 200


@pytest.fixture
def served():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("bin/tool"))
    content = packed.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        """Answers with no reason phrase, as some servers do."""

        def do_GET(self):
            self.send_response(state.status, message="")
            self.end_headers()
            self.wfile.write(state.content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        description = Payload(
            url=f"http://127.0.0.1:{server.server_port}/payload",
            sha256=hashlib.sha256(content).hexdigest(),
            piece=1000,
            size=len(content),
            architecture=platform.machine(),
        )
        state = Served(description, content)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


def test_a_payload_is_unpacked_only_if_it_is_the_right_one(tmp_path, served):
    right = served.content
    for wrong, problem in (
        (right[:-1] + b"\x01", "SHA-256"),
        (right[:20], "cut off"),
        (right * 2, "SHA-256"),
    ):
        served.content = wrong
        with pytest.raises(Ended, match=problem):
            payload.install(served.description, None, tmp_path, patience=0)
        assert not (tmp_path / "bin").exists()
    served.content = right
    assert payload.install(served.description, None, tmp_path, patience=0) == ""
    assert [path.name for path in tmp_path.rglob("*")] == ["bin", "tool"]


def test_a_download_that_fails_without_a_reason_is_not_taken_for_the_payload(tmp_path, served):
    served.status = 503
    with pytest.raises(Ended) as failed:
        payload.install(served.description, None, tmp_path, patience=0)
    assert failed.value.step == "payload"


def test_a_sweep_takes_the_dead_pilots_of_this_node_and_nothing_else(tmp_path):
    owners = {
        "gp-dead": socket.gethostname(),
        "gp-elsewhere": "another-node",
        "gp-being-made": None,
        "other": None,
    }
    for name, host in owners.items():
        (tmp_path / name / "read-only").mkdir(parents=True)
        (tmp_path / name / "pilot").write_text(f"{host} tag-{os.getpid()}-{name}\n" if host else "")
        (tmp_path / name / "read-only/link").symlink_to(tmp_path / "other")
        (tmp_path / name / "read-only").chmod(0o500)
    mark = f"tag-{os.getpid()}-gp-dead"
    ours = subprocess.Popen(["sleep", "600"], env={"GLIDEPOOL_PILOT": mark})
    theirs = subprocess.Popen(["sleep", "600"], env={"GLIDEPOOL_PILOT": mark + "2"})
    try:
        scratch.sweep(tmp_path)
        assert {path.name for path in tmp_path.iterdir()} == owners.keys() - {"gp-dead"}
        assert (tmp_path / "other/pilot").exists()
        assert ours.poll() is not None
        assert theirs.poll() is None
    finally:
        for process in (ours, theirs):
            process.kill()
            process.wait()
