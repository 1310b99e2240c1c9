"""An OpenSSH server that behaves like a cluster's login node."""

import os
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import account, daemon

CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
PidFile none
AllowUsers {user}
AuthenticationMethods publickey
AuthorizedKeysFile {folder}/client_key.pub
# The keys may be under /tmp, which anyone can write to.
StrictModes no
UsePAM no
ForceCommand . {folder}/login
"""
# sshd's own Banner goes only to stderr, and `ssh -q` hides it. A site's profile scripts are not so polite.
LOGIN = """
echo 'Welcome to login01. 42 users are logged in; maintenance starts in 7 days.'
echo '31337'
echo 'Warning: you are using 93% of your quota of 500 GB.' >&2
exec "$SHELL" -c "${SSH_ORIGINAL_COMMAND:-exec $SHELL}"
"""


@dataclass
class LoginNode:
    destination: str
    options: list[str]  # as typed in a shell: split each with shlex before passing it to ssh
    known_hosts: Path
    log: Path

    def logins(self):
        """How many times a client has authenticated."""
        return self.log.read_text().count("Accepted publickey for ")


@contextmanager
def sshd(folder):
    """`folder` is new, and any account can reach it. Sessions get $SLURM_CONF and $SGE_* as they are on entry."""
    folder.mkdir()
    user = account("gp-ssh").pw_name
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    for key in ("host_key", "client_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", key, "-f", folder / key],
            check=True,
        )
    known_hosts, log = folder / "known_hosts", folder / "sshd.log"
    known_hosts.write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "login").write_text(LOGIN)
    config = CONFIG.format(folder=folder, port=port, user=user)
    if passed := [
        f'"{name}={value}"'
        for name, value in os.environ.items()
        if name.startswith(("SLURM_CONF", "SGE_"))
    ]:
        config += f"SetEnv {' '.join(passed)}\n"  # one line, since sshd ignores a second
    (folder / "sshd_config").write_text(config)
    Path("/run/sshd").mkdir(
        mode=0o755, exist_ok=True
    )  # compiled in, and usually made by the service manager
    options = [
        "-F /dev/null",
        f"-p {port}",
        f"-i {folder / 'client_key'}",
        "-oIdentitiesOnly=yes",
        f"-oUserKnownHostsFile={known_hosts}",
    ]
    with daemon(["/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"], log):
        until(lambda: "Server listening on" in log.read_text())
        yield LoginNode(f"{user}@127.0.0.1", options, known_hosts, log)
