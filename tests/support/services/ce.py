"""A remote HTCondor with 32 pretend cores that takes jobs from holders of a SciToken, as an HTCondor-CE does."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import until
from support.services import account, daemon

PORT = 9619
CONFIG = """
RELEASE_DIR = {folder}/runtime
BIN = $(RELEASE_DIR)/bin
SBIN = $(BIN)
LIBEXEC = $(BIN)
LIB = $(RELEASE_DIR)/lib
LOCAL_DIR = {folder}
ETC = $(LOCAL_DIR)
LOG = $(LOCAL_DIR)/log
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/x
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCK)
LOCAL_DISK_LOCK_DIR = $(LOCK)/logs
LOCAL_CONFIG_DIR =
LOCAL_CONFIG_FILE =
USER_CONFIG_FILE =

DAEMON_LIST = MASTER, SHARED_PORT, COLLECTOR, NEGOTIATOR, SCHEDD, STARTD
CONDOR_IDS = {service.pw_uid}.{service.pw_gid}
SCHEDD_NAME = {ce.schedd}
MAIL = /bin/true
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
# With none, the starter cannot describe itself, and no job matches.
FILETRANSFER_PLUGINS = $(BIN)/curl_plugin
JAVA =
DOCKER =
SINGULARITY =
HIBERNATION_PLUGIN = /bin/false
RUNBENCHMARKS = false
STARTD_DETECT_GPUS = false

NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NETWORK_HOSTNAME = localhost
CONDOR_HOST = localhost
COLLECTOR_HOST = {ce.host}
SHARED_PORT_PORT = {port}
USE_SHARED_PORT = true
WANT_UDP_COMMAND_SOCKET = false

# Anybody may read, as at a CE. FS is for the administrator: it gives no right to the accounts of token holders.
UID_DOMAIN = users.htcondor.org
TRUST_UID_DOMAIN = true
TRUST_DOMAIN = localhost
SEC_PASSWORD_DIRECTORY = $(LOCK)/passwords.d
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(LOCK)/POOL
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCK)/tokens.d
COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_ENCRYPTION = REQUIRED
SEC_DEFAULT_INTEGRITY = REQUIRED
SEC_READ_AUTHENTICATION = OPTIONAL
SEC_READ_ENCRYPTION = OPTIONAL
SEC_READ_INTEGRITY = OPTIONAL
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, SCITOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = FS
AUTH_SSL_SERVER_CERTFILE = {authority.host_certificate}
AUTH_SSL_SERVER_KEYFILE = {authority.host_key}
AUTH_SSL_SERVER_CAFILE = {authority.ca_file}
CERTIFICATE_MAPFILE = $(LOCAL_DIR)/mapfile
CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS = true
SCITOKENS_SERVER_AUDIENCE = {ce.audience}
SEC_SCITOKENS_FOREIGN_TOKEN_ISSUERS =
SEC_SCITOKENS_CACHE = $(LOCK)/cache
OWNERS = root@*, condor@*, {service.pw_name}@*
ALLOW_ADMINISTRATOR = $(OWNERS)
ALLOW_DAEMON = $(OWNERS)
ALLOW_NEGOTIATOR = $(OWNERS)
ALLOW_WRITE = $(OWNERS), gp-ce@$(UID_DOMAIN), gp-ce2@$(UID_DOMAIN)
ALLOW_READ = *

NUM_CPUS = 32
MEMORY = 65536
# In kilobytes: 1 GB for each core, far less than a pilot asks for by default.
DISK = 33554432
NUM_SLOTS = 1
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
UPDATE_INTERVAL = 5
# A job that ends gives its cores back at once.
CLAIM_WORKLIFE = 0
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CONSIDER_PREEMPTION = false
SCHEDD_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 2
# The master is stopped with SIGTERM, and is not to wait for jobs.
SHUTDOWN_GRACEFUL_TIMEOUT = 1
"""
MAPFILE = """\
SCITOKENS /^{issuer},other$/ gp-ce2
SCITOKENS /^{issuer},/ gp-ce
FS /^gp-ce2?$/ nobody
"""


@dataclass
class Ce:
    folder: Path
    host = f"localhost:{PORT}"
    audience = host
    schedd = "ce@localhost"

    @property
    def spool(self):
        return self.folder / "spool"

    @property
    def environment(self):
        return {"PATH": os.defpath, "CONDOR_CONFIG": str(self.folder / "condor_config")}

    def run(self, tool, *args, check=True):
        """Run an HTCondor tool as the CE's administrator."""
        command = [self.folder / "runtime/bin" / tool, *args]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout.strip()


@contextmanager
def ce(folder, authority, runtime):
    """`folder` is new, and any account can reach it. Jobs run as gp-ce; those of the subject "other" as gp-ce2."""
    made, service = Ce(folder), account("gp-ce-daemon")
    account("gp-ce")
    account("gp-ce2")
    folder.mkdir()
    shutil.copytree(
        runtime, folder / "runtime", symlinks=True, ignore=shutil.ignore_patterns("pilot.tar.gz")
    )
    (folder / "runtime").chmod(0o755)
    for name in ("log", "spool", "x", "lock"):
        (folder / name).mkdir()
        os.chown(folder / name, service.pw_uid, service.pw_gid)
    config = CONFIG.format(folder=folder, ce=made, port=PORT, authority=authority, service=service)
    (folder / "condor_config").write_text(config)
    (folder / "mapfile").write_text(MAPFILE.format(issuer=authority.issuer.replace("/", r"\/")))
    # The SciTokens library fetches the issuer's keys, and does not use HTCondor's CAs for it.
    environment = made.environment | {"SCITOKEN_CONFIG_TLS_CA_FILE": str(authority.ca_file)}
    with daemon(
        [folder / "runtime/bin/condor_master", "-f"], folder / "master.log", env=environment
    ):
        kinds = {"Scheduler", "Machine", "Negotiator"}
        until(
            lambda: (
                kinds
                <= set(made.run("condor_status", "-any", "-af", "MyType", check=False).split())
            )
        )
        yield made
