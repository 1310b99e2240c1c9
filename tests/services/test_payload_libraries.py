"""The payload on nodes whose C library is older or newer than its own."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from glidepool.pool.condor.runtime import bundle

from support.services.name_server import name_server
from support.services.trees import tree

# One GPU, behind the calls that HTCondor makes of NVIDIA's driver.
DRIVER = """
#include <stdio.h>
#include <string.h>
#include <dlfcn.h>
int cuInit(int flags) { return !dlopen(0, RTLD_NOW); }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(void **device, int index) { *device = 0; return 0; }
int cuDeviceGetName(char *name, int size, void *device) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetAttribute(int *value, int which, void *device) { *value = 1; return 0; }
int cuDeviceComputeCapability(int *major, int *minor, void *device) { *major = *minor = 8; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, void *device) { *bytes = 1 << 30; return 0; }
int cuDriverGetVersion(int *version) { *version = 12000; return 0; }
"""
OPENS_THE_DRIVER = """
#include <dlfcn.h>
#include <stdio.h>
int main(void) { return puts(dlopen("libcuda.so", RTLD_NOW) ? "opened" : dlerror()) < 0; }
"""
# A module that knows one user, as SSSD's knows a site's.
DIRECTORY = """
#include <pwd.h>
#include <nss.h>
enum nss_status _nss_sss_getpwnam_r(const char *name, struct passwd *user, char *b, size_t n, int *e) {
    *user = (struct passwd){"remote", "x", 4321, 4321, "", "/home/remote", "/bin/sh"};
    return NSS_STATUS_SUCCESS;
}
"""
PARTS_OF_GLIBC = ["libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libanl.so.1"]


@pytest.fixture
def services():
    """None are needed."""


def sysroot(glibc):
    (found,) = Path(f"/var/tmp/glidepool-glibc-{glibc}").glob("*-conda-linux-gnu/sysroot")
    return found


def build(source, target, glibc, *options):
    """Compile for that C library, so that the result asks for its parts by name as older ones do."""
    top = sysroot(glibc)
    parts = [top / "lib64" / name for name in PARTS_OF_GLIBC]
    command = ["gcc", f"--sysroot={top}", f"-B{top}/usr/lib64", "-o", target, *options]
    command += ["-xc", "-", "-xnone", "-Wl,--no-as-needed", *parts]
    subprocess.run(command, input=source, text=True, check=True)


def node_with(payload, glibc, lab):
    """A node with a GPU's driver of its own, and that payload unpacked in the lab's public folder."""
    node = tree(lab.root / "node", glibc, shared=[lab.public])
    build(DRIVER, node.root / "usr/lib64/libcuda.so", glibc, "-shared", "-fPIC")
    # A loader of another distribution finds the node's libraries only through this cache.
    (node.root / "etc/ld.so.conf").write_text("/usr/lib64\n")
    subprocess.run(["/sbin/ldconfig", "-r", node.root], check=True)
    with tarfile.open(payload) as archive:
        archive.extraction_filter = lambda member, path: member
        archive.extractall(lab.public)
    return node


def printed(node, *command):
    done = subprocess.run([*node.enter, *command], capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def old_payload(tmp_path_factory):
    """One that is built on glibc 2.28. No HTCondor for that is to be had, so its programs are getent."""
    top = tmp_path_factory.mktemp("old")
    shutil.copytree(sysroot("2.28") / "lib64", top / "lib64", symlinks=True)
    (top / "lib64/.libc.so.6.hmac").write_text("as EL8 keeps one beside its OpenSSL")
    (top / "bin").mkdir()
    for name in (*bundle.PILOT_PROGRAMS, *bundle.POOL_PROGRAMS, "condor_version"):
        shutil.copy(sysroot("2.28") / "usr/bin/getent", top / "bin" / name)
    build(OPENS_THE_DRIVER, top / "bin/condor_gpu_discovery", "2.28")
    bundle.build(top, top / "runtime")
    return top / "runtime/pilot.tar.gz"


def test_an_old_payload_finds_users_and_hosts_on_a_new_node(lab, old_payload):
    node = node_with(old_payload, "2.34", lab)
    getent = lab.public / "bin/condor_starter"
    assert "/home/nobody" in printed(node, getent, "passwd", "65534")
    assert "127.0.0.1" in printed(node, getent, "ahostsv4", "localhost")
    with name_server("store.test"):
        assert "127.0.0.1" in printed(node, getent, "hosts", "store.test")


def test_a_librarys_checksum_for_fips_mode_travels_with_it(old_payload):
    with tarfile.open(old_payload) as archive:
        assert "lib/.libc.so.6.hmac" in archive.getnames()


def test_an_old_payload_opens_a_driver_that_needs_the_new_nodes_c_library(lab, old_payload):
    node = node_with(old_payload, "2.34", lab)
    assert printed(node, lab.public / "bin/condor_gpu_discovery") == "opened\n"


@pytest.mark.parametrize("glibc", ["2.28", "2.34"])
def test_a_new_payload_finds_the_gpu_of_an_old_node(lab, htcondor, glibc):
    node = node_with(htcondor / "pilot.tar.gz", glibc, lab)
    found = printed(node, lab.public / "bin/condor_gpu_discovery", "-properties", "-extra")
    assert 'DeviceName="Stand-in"' in found


def test_a_new_payload_asks_an_old_nodes_directory_for_users(lab, htcondor):
    node = node_with(htcondor / "pilot.tar.gz", "2.28", lab)
    build(DIRECTORY, node.root / "usr/lib64/libnss_sss.so.2", "2.28", "-shared", "-fPIC")
    subprocess.run(["/sbin/ldconfig", "-r", node.root], check=True)
    (node.root / "etc/nsswitch.conf").write_text("passwd: files sss\n")
    lib = lab.public / "lib"
    (loader,) = lib.glob("ld-linux*")
    assert "/home/remote" in printed(
        node, loader, "--library-path", lib, "/usr/bin/getent", "passwd", "remote"
    )
