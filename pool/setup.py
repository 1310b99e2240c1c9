"""Making a pool's folder ready, and starting whichever of its HTCondor daemons do not run."""

from dataclasses import dataclass

from glidepool.pool import config, daemons, files, identity, owner, runtime
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.keys import Keys
from glidepool.pool.runtime.sources import Progress
from glidepool.pool.settings import Settings
from glidepool.pool.tools import Tools


@dataclass(frozen=True)
class Setup:
    home: Home
    identity: Identity
    keys: Keys


def prepare(home: Home, settings: Settings, progress: Progress = lambda *_: None) -> Setup:
    """Safe to repeat, and to call while the pool runs: it then applies what can change without a stop."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with files.locked(home.start_lock):
        chosen = identity.choose(home, settings.pool)
        running = daemons.master(home)
        if running and (
            chosen != identity.recall(home) or not runtime.is_current(home.runtime, settings.pool.htcondor)
        ):
            raise GlidepoolError(
                "the address, ports and htcondor under [pool] change only while the pool is down. "
                "Run: glidepool down, then glidepool up"
            )
        runtime.install(home.runtime, settings.pool.htcondor, progress)
        identity.remember(home, chosen)
        home.condor.mkdir(mode=0o700, exist_ok=True)
        keys = Keys(home, chosen.name)
        changed = config.write(home, settings, chosen, keys)
        if not running:
            daemons.launch(home, config.resolve(chosen.address), chosen.port)
        elif changed:
            owner.hand_over(home.condor, choose=False)
            Tools(home).run("condor_reconfig")
    return Setup(home, chosen, keys)
