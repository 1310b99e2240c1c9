"""Podman, with the image that `tests/services/build-image` made of this source."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

IMAGE = "localhost/glidepool"
BUILT = Path("/var/tmp/glidepool-images")
CONFIG = """
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/tmp"
[network]
network_backend = "cni"
network_config_dir = "{folder}/networks"
"""
STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
runroot = "{folder}/run"
[storage.options]
additionalimagestores = ["{built}"]
"""


@dataclass
class Podman:
    folder: Path

    def run(self, *words, status=0):
        own = {
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
        }
        done = subprocess.run(
            ["podman", *map(str, words)],
            env=os.environ | own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def create(self, name, *options):
        # Its cgroups are children of ours, so that our limits hold for it too.
        confined = ("--cgroups=no-conmon", "--cgroup-parent=.")
        self.run("create", "--pull=never", "--name", name, *confined, *options, IMAGE)


@contextmanager
def podman(folder):
    """`folder` is new. It takes the containers and volumes, which all end with the block."""
    assert os.environ.get("GLIDEPOOL_TEST_ISOLATED"), "run these tests with: make test-sites"
    folder.mkdir()
    (folder / "containers.conf").write_text(CONFIG.format(folder=folder))
    (folder / "storage.conf").write_text(STORAGE.format(folder=folder, built=BUILT))
    made = Podman(folder)
    try:
        yield made
    finally:
        made.run("rm", "--all", "--force", "--time=0")
        subprocess.run(["umount", "--quiet", folder / "store/overlay"])  # podman leaves it mounted
