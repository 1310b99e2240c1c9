"""The services, which start once for all tests."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.services import account, arc, ce, grid_identity, sge, slurm, ssh


@pytest.fixture(scope="session")
def grounds():
    folder = Path(tempfile.mkdtemp(prefix="gps"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster(grounds):
    with slurm.slurm(grounds / "slurm") as running:
        yield running


@pytest.fixture(scope="session")
def login_node(grounds, cluster):
    with ssh.sshd(grounds / "ssh") as running:
        yield running


@pytest.fixture(scope="session")
def grid_engine(grounds):
    with sge.sge(grounds / "sge") as running:
        yield running


@pytest.fixture(scope="session")
def authority(grounds):
    with grid_identity.authority(grounds / "authority") as running:
        yield running


@pytest.fixture(scope="session")
def arc_ce(grounds, cluster, authority):
    with arc.arc(grounds / "arc", authority) as running:
        yield running


@pytest.fixture(scope="session")
def remote_schedd(grounds, authority, htcondor):
    with ce.ce(grounds / "ce", authority, htcondor) as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def services(request, login_node, arc_ce, remote_schedd):
    """Before any test's pool, whose environment they would otherwise inherit."""
    if "GLIDEPOOL_TEST_TREE" not in os.environ:  # the systems of `make test-versions` lack it
        request.getfixturevalue("grid_engine")


@pytest.fixture
def keys_for(request, lab):
    """The keys of a site that is reached in this way."""
    service = request.getfixturevalue

    def credential(name, ce):
        path, authority = lab.root / f"{name}-{ce.host}", service("authority")
        if name == "proxy":
            authority.proxy(path)
        else:
            path.write_text(authority.token("pilots", ce.audience) + "\n")
        return {"host": ce.host, "ca": authority.ca_folder, name: path}

    def keys(kind):
        match kind.split():
            case ["local"]:
                return {"kind": "local"}
            case ["slurm", "over", "ssh"]:
                login = service("login_node")
                return {"kind": "slurm", "ssh": login.destination, "ssh_options": login.options}
            case ["slurm" | "sge"]:
                return {"kind": kind, "user": account("gp-batch").pw_name}
            case ["arc", "with", name]:
                return {"kind": "arc", **credential(name, service("arc_ce"))}
            case ["htcondor"]:
                remote = service("remote_schedd")
                return {"kind": "htcondor", "schedd": remote.schedd, **credential("token", remote)}
            case ["grid"]:
                user = account("gp-batch").pw_name
                return {
                    "kind": "grid",
                    "resource": "batch slurm",
                    "user": user,
                    "folder": lab.public,
                }

    return keys
