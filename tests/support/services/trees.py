"""Nodes of another system: a root folder with an old C library, bash as `sh`, and few tools.

Like a minimal Enterprise Linux, they have neither tar nor gzip. `tests/services/install` fetches the parts.
"""

import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path("/var/tmp/glidepool-node-tools")
PYTHON = Path("/var/tmp/glidepool-python36")
NEW_PYTHON = Path("/var/tmp/glidepool-conda-python")
CA_BUNDLE = "etc/pki/tls/certs/ca-bundle.crt"
_COMMANDS = """bash cat chmod cp date dd env grep head id ln ls mkdir mkfifo mktemp mv rm rmdir
sha256sum sleep sort tail touch tr true uname wc"""

# In a chroot no user namespace can be made, and so no sandbox. Hence pivot_root.
_ENTER = """
root=$1; shift
mount --rbind "$root" "$root" || exit
while [ "$1" != -- ]; do mkdir -p "$root$1" && mount --rbind "$1" "$root$1" || exit; shift; done
shift; cd "$root" && /usr/sbin/pivot_root . .old || exit
exec "$@"
"""
_AS_NOBODY = (f"{TOOLS}/bin/chroot", "--userspec=65534:65534", "--groups=", "/")


@dataclass(frozen=True)
class Tree:
    root: Path
    shared: tuple[Path, ...]
    """This machine's folders that the node sees under the same names."""

    @property
    def enter(self):
        """Put before a command, such as in `lab.launch(prefix=...)`, this runs it there as `nobody`."""
        script = ["/bin/sh", "-c", _ENTER, "sh", self.root, *self.shared, "--"]
        return ["unshare", "--mount", *script, "/bin/env", "PATH=/usr/bin:/bin", *_AS_NOBODY]

    def trust(self, ca_file):
        """Add a CA to the system's own, which are where Enterprise Linux keeps them."""
        with (self.root / CA_BUNDLE).open("ab") as bundle:
            bundle.write(ca_file.read_bytes())


def tree(folder, glibc, shared=(), python=False, curl=False, hosts=()):
    """Make a node's root in the new `folder`. `glibc` is "2.28" or "2.34".

    `python` gives it Python 3.6. `hosts` are names that it resolves to 127.0.0.1.
    """
    (sysroot,) = Path(f"/var/tmp/glidepool-glibc-{glibc}").glob("*-conda-linux-gnu/sysroot")
    shutil.copytree(sysroot / "lib64", folder / "usr/lib64", symlinks=True)
    for name in ("usr/bin", "var/tmp", "tmp", "home/nobody", ".old", Path(CA_BUNDLE).parent):
        (folder / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (folder / name).chmod(0o1777)
    shutil.chown(folder / "home/nobody", 65534, 65534)
    for name, target in {"bin": "usr/bin", "lib": "usr/lib64", "lib64": "usr/lib64"}.items():
        (folder / name).symlink_to(target)

    commands = {name: TOOLS / "bin" / name for name in _COMMANDS.split()}
    commands["sh"] = TOOLS / "bin/bash"
    if curl:
        commands["curl"] = TOOLS / "bin/curl"
    if python:
        commands["python3"] = PYTHON / "bin/python3.6"
    for name, target in commands.items():
        (folder / "usr/bin" / name).symlink_to(target)
    shutil.copy(sysroot / "usr/bin/getent", folder / "usr/bin")

    names = " ".join(["localhost", socket.gethostname(), *hosts])
    for name, text in {
        "etc/hosts": f"127.0.0.1 {names}\n",
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "etc/resolv.conf": "nameserver 127.0.0.1\n",
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/home/nobody:/bin/sh\n",
        "etc/group": "root:x:0:\nnobody:x:65534:\n",
        "etc/services": "http 80/tcp\nhttps 443/tcp\n",
        CA_BUNDLE: "",
    }.items():
        (folder / name).write_text(text)
    system = [Path("/dev"), Path("/proc"), Path("/sys"), TOOLS, *([PYTHON] if python else [])]
    return Tree(folder, (*system, *shared))
