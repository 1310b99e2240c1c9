"""An ARC CE with its REST interface, in front of the running Slurm."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from support import until
from support.services import account, daemon

PORT = 8443
CONFIG = """
[common]
hostname = localhost
x509_host_cert = {authority.host_certificate}
x509_host_key = {authority.host_key}
x509_cert_dir = {authority.ca_folder}

[authtokens]

[authgroup:pilots]
subject = {authority.user}
authtokens = * {authority.issuer} {arc.audience} compute.create *

[mapping]
map_to_user = pilots gp-arc:gp-arc

[lrms]
lrms = slurm main
slurm_bin_path = {folder}/bin
slurm_use_sacct = no
slurm_wakeupperiod = 1

[arex]
controldir = {folder}/control
sessiondir = {arc.sessions}
tmpdir = {folder}/tmp
logfile = {folder}/arex.log
joblog = {folder}/jobs.log
helperlog = {folder}/helper.log
pidfile = {folder}/arched.pid
wakeupperiod = 1

[arex/ws]
wsurl = https://{arc.host}/arex

[arex/ws/jobs]
allowaccess = pilots

[infosys]
logfile = {folder}/infoprovider.log

[infosys/glue2]

[infosys/cluster]

[queue:main]

[queue:short]

[queue:stalled]
"""
# We start arched ourselves: the stock scripts ask a public time server, listen everywhere and compute DH parameters.
SERVER = """\
<ArcConfig xmlns="http://www.nordugrid.org/schemas/ArcConfig/2007">
  <Server>
    <PidFile>{folder}/arched.pid</PidFile>
    <Logger><File>{folder}/arex.log</File><Level>INFO</Level></Logger>
  </Server>
  <ModuleManager><Path>/usr/lib/arc</Path></ModuleManager>
  {plugins}
  <Chain>
    <Component name="tcp.service" id="tcp">
      <Listen><Interface>127.0.0.1</Interface><Port>{port}</Port><Version>4</Version></Listen>
      <next id="tls"/>
    </Component>
    <Component name="tls.service" id="tls">
      <CertificatePath>{authority.host_certificate}</CertificatePath>
      <KeyPath>{authority.host_key}</KeyPath>
      <CACertificatesDir PolicyGlobus="true">{authority.ca_folder}</CACertificatesDir>
      <ClientAuthn>false</ClientAuthn>
      <next id="http"/>
    </Component>
    <Component name="http.service" id="http">
      <SecHandler name="otokens.handler" event="incoming"/>
      <SecHandler name="arclegacy.handler" event="incoming"><ConfigFile>{folder}/arc.cfg</ConfigFile></SecHandler>
      <next id="soap">POST</next>
      <next id="paths"/>
    </Component>
    <Component name="soap.service" id="soap"><ContinueNonSOAP>true</ContinueNonSOAP><next id="paths"/></Component>
    <Plexer name="plexer.service" id="paths"><next id="a-rex">^/arex</next></Plexer>
    <Service name="a-rex" id="a-rex">
      <SecHandler name="arclegacy.map" event="incoming">
        <ConfigBlock><ConfigFile>{folder}/arc.cfg</ConfigFile><BlockName>mapping</BlockName></ConfigBlock>
      </SecHandler>
      <endpoint>https://{arc.host}/arex</endpoint>
      <gmconfig>{folder}/arc.cfg</gmconfig>
      <!-- In tenths of a second. The state that a client sees is the one of the last such round. -->
      <InfoproviderWakeupPeriod>20</InfoproviderWakeupPeriod>
    </Service>
  </Chain>
</ArcConfig>
"""
# Of ARC's parts only the information provider runs sinfo, so this is where it can be held up.
SINFO = """\
#!/bin/sh
while [ -e {folder}/provider-held ]; do sleep 0.2; done
exec /usr/bin/sinfo "$@"
"""
PLUGINS = (
    "mcctcp",
    "mcctls",
    "mcchttp",
    "mccsoap",
    "arex",
    "arcshc",
    "arcshclegacy",
    "arcshcotokens",
)


@dataclass
class Arc:
    folder: Path
    host = f"localhost:{PORT}"
    audience = f"https://{host}"

    @property
    def sessions(self):
        return self.folder / "sessions"

    @contextmanager
    def between_rounds(self):
        """Put off the information provider's next round, for which a stock CE waits a minute."""
        held = self.folder / "provider-held"
        held.touch()
        try:
            yield
        finally:
            held.unlink()

    @contextmanager
    def by_default(self, runtime_environment):
        """Give one of ARC's own runtime environments to every job, as `arcctl rte default` does."""
        link = self.folder / "control/rte/default" / runtime_environment
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"/usr/share/arc/rte/{runtime_environment}")
        try:
            yield
        finally:
            link.unlink()

    def drop_first_state(self, job_id):
        """Make a new job's record as ARC wrote it up to 6.15: with no state for REST clients."""

        def records():
            found = (self.folder / "control").rglob("*xml")
            return [path for path in found if job_id in str(path).replace("/", "")]

        (record,) = until(records)
        first = "<State>arcrest:ACCEPTED</State>"
        until(lambda: first in record.read_text())
        record.write_text(record.read_text().replace(first, ""))

    def state(self, job_id, authority):
        """What ARC tells the job's owner."""
        with _session(self, authority) as session:
            url = f"https://{self.host}/arex/rest/1.0/jobs?action=status"
            job = session.post(url, json={"job": [{"id": job_id}]}, timeout=30).json()["job"]
        return (job[0] if isinstance(job, list) else job)["state"]


@contextmanager
def arc(folder, authority):
    """`folder` is new, and any account can reach it. Jobs run as gp-arc, by default in the partition main."""
    made = Arc(folder)
    account("gp-arc")
    (folder / "tmp").mkdir(parents=True)
    (folder / "tmp").chmod(0o1777)
    made.sessions.mkdir()
    (folder / "bin").mkdir()
    for name in ("sbatch", "scancel", "scontrol", "squeue", "sacct"):
        (folder / "bin" / name).symlink_to(f"/usr/bin/{name}")
    (folder / "bin/sinfo").write_text(SINFO.format(folder=folder))
    (folder / "bin/sinfo").chmod(0o755)
    plugins = "".join(f"<Plugins><Name>{name}</Name></Plugins>" for name in PLUGINS)
    values = {
        "folder": folder,
        "authority": authority,
        "arc": made,
        "port": PORT,
        "plugins": plugins,
    }
    (folder / "arc.conf").write_text(CONFIG.format(**values))
    (folder / "arched.xml").write_text(SERVER.format(**values))
    environment = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "SLURM_CONF": os.environ["SLURM_CONF"],
        "TMPDIR": str(folder / "tmp"),
        "ARC_LOCATION": "/usr",
        "ARC_CONFIG": str(folder / "arc.conf"),
        "X509_CERT_DIR": str(authority.ca_folder),
    }
    fill_in_defaults = [
        "--config",
        folder / "arc.conf",
        "--runconfig",
        folder / "arc.cfg",
        "--save",
    ]
    subprocess.run(
        ["/usr/lib/arc/arcconfig-parser", *fill_in_defaults], env=environment, check=True
    )
    # ARC checks a token's issuer against the CAs at this one path, whatever its configuration says.
    script = 'mount --bind "$1" /etc/grid-security/certificates && exec arched --foreground --xml-config arched.xml'
    arched = ["unshare", "--mount", "sh", "-c", script, "sh", authority.ca_folder]
    with daemon(arched, folder / "arched.log", env=environment, cwd=folder):
        until(lambda: _answers(made, authority))
        yield made


def _session(arc, authority):
    session = requests.Session()
    session.trust_env = False
    session.verify = str(authority.ca_file)
    session.headers["Authorization"] = f"Bearer {authority.token('pilots', arc.audience)}"
    session.headers["Accept"] = "application/json"
    return session


def _answers(arc, authority):
    with _session(arc, authority) as session:
        try:
            return session.get(f"https://{arc.host}/arex/rest/1.0/jobs", timeout=10).ok
        except requests.ConnectionError:
            return False
