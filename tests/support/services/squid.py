"""A site's web cache: Squid with its stock sizes (256 MB of memory, objects up to 512 KB, no disk)."""

import shutil
import socket
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import daemon

CONFIG = """
http_port {address}:{port}
{rules}
http_access allow all
collapsed_forwarding on
refresh_pattern -i (/cgi-bin/|\\?) 0 0% 0
refresh_pattern . 0 20% 4320
visible_hostname squid.test
dns_nameservers 127.0.0.1
pinger_enable off
shutdown_lifetime 0 seconds
pid_filename none
netdb_filename none
coredump_dir {folder}
cache_log {folder}/cache.log
access_log stdio:{folder}/access.log
"""


@dataclass
class Squid:
    folder: Path
    address: str


@contextmanager
def squid(folder, address="127.0.0.1", rules=""):
    """`folder` is new, and any account can reach it. Each request leaves a line in its `access.log`.

    `rules` are lines of configuration that come before the one that allows everything.
    """
    folder.mkdir()
    shutil.chown(folder, "proxy")  # Squid gives up root before it opens its logs
    with socket.create_server((address, 0)) as unused:
        port = unused.getsockname()[1]
    (folder / "squid.conf").write_text(
        CONFIG.format(folder=folder, address=address, port=port, rules=rules)
    )
    log = folder / "squid.log"
    # The service name keeps its files in /dev/shm apart from those of any other Squid.
    with daemon(
        ["/usr/sbin/squid", "-N", "-d1", "-n", f"glidepool{port}", "-f", folder / "squid.conf"], log
    ):
        until(lambda: "Accepting HTTP Socket connections" in log.read_text())
        yield Squid(folder, f"{address}:{port}")
