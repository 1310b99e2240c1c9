"""A real Apptainer, and an output server that is down for a minute."""

import http.server
import re
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support import until
from support.lab import site, tree, write

APPTAINER = Path("/var/tmp/glidepool-apptainer/bin/apptainer")


def build_image(folder):
    """A shell, its libraries, and a file that the node does not have."""
    root = folder / "root"
    for path in (
        "/bin/sh",
        "/usr/bin/env",
        *re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True)),
    ):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for name in ("dev", "proc", "sys", "tmp", "etc", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "proof").write_text("inside the image\n")
    subprocess.run(
        [APPTAINER, "build", folder / "tiny.sif", root],
        check=True,
        env={"PATH": f"{APPTAINER.parent}:/usr/bin"},
    )


def test_a_job_runs_in_its_image_where_apptainer_works_and_nowhere_else(lab):
    build_image(lab.public)
    shutil.copy(lab.public / "tiny.sif", lab.work)
    lab.up(
        site("broken", apptainer="/bin/false", max_cores=2),
        site("good", apptainer=APPTAINER, max_cores=2),
    )
    script = "read words < /proof; echo $words at $GLIDEPOOL_SITE"
    assert lab.run(script, 2, "container_image = tiny.sif") == ["inside the image at good"] * 2
    assert lab.run(script, more=f'+SingularityImage = "{lab.public}/tiny.sif"') == [
        "inside the image at good"
    ]
    assert (
        "/bin/false does not work for jobs"
        in until(lambda: lab.site_status("broken")["warnings"])[0]
    )
    task = lab.submit(script, more='container_image = tiny.sif\n+DESIRED_Sites = "broken"')
    until(lambda: "no pilot has found Apptainer working" in lab.pool.why(task).reason)


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_job_in_a_container_has_the_same_files_and_surroundings(lab, sandbox):
    build_image(lab.public)
    lab.up(site(apptainer=APPTAINER, sandbox=sandbox))
    write(lab.work, {"result": "mine", "data/in": "sent\n"})
    script = (
        "read words < /proof; read sent < data/in; echo $words $sent $0 > result; echo more >> data/in; "
        "echo $0 > data/made; for f in $HOME/junk $TMPDIR/junk /tmp/litter; do [ ! -e $f ] && echo x > $f || exit; done"
    )
    lab.cli(
        "run",
        "--container",
        lab.public / "tiny.sif",
        "--range",
        2,
        "--wait",
        "--",
        "/bin/sh",
        "-c",
        script,
    )
    assert {
        name: text for name, text in tree(lab.work).items() if not name.endswith((".out", ".err"))
    } == {
        "result": "mine",
        "data/in": "sent\n",
        **{f"task-1/{job}/result": f"inside the image sent {job}\n" for job in (0, 1)},
        **{f"task-1/{job}/data/made": f"{job}\n" for job in (0, 1)},
        **{f"task-1/{job}/data/in": "sent\nmore\n" for job in (0, 1)},
    }
    more = f"container_image = {lab.public}/tiny.sif\nrequest_cpus = 2\n"
    more += 'environment = "OMP_NUM_THREADS=1 HOME=/my/home TMPDIR=/my/tmp"'
    script = "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $HOME $TMPDIR; echo $1 > same"
    assert lab.run(script, 2, more) == ["1 2 /my/home /my/tmp"] * 2
    assert sorted(path.read_text() for path in lab.work.rglob("same")) == ["0\n", "1\n"]


def test_a_task_outlasts_a_minute_without_its_output_server_and_reruns_nothing(lab):
    stored = {}

    class Storage(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            stored[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(403 if "forbidden" in self.path else 201)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    lab.up(site(cores=4))
    more = f'transfer_output_files = result\ntransfer_output_remaps = "result = http://127.0.0.1:{port}/$(where)"'
    task = lab.submit(
        f"echo $1 > result; mktemp {lab.public}/ran.XXXXXX", 3, f"where = $(Process)\n{more}"
    )
    lab.started(3, "ran")
    down = time.monotonic()
    until(lambda: lab.states() == ["running"] * 3 and time.monotonic() - down > 60, 70)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Storage) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            assert lab.pool.wait(task, timeout=120).ok
            assert (stored, len(list(lab.public.glob("ran.*")))) == (
                {"/0": b"0\n", "/1": b"1\n", "/2": b"2\n"},
                3,
            )
            refused = lab.submit("touch result", more=f"where = forbidden\n{more}")
            assert "403" in lab.pool.wait(refused, timeout=60).jobs[0].reason
        finally:
            server.shutdown()
