"""Making a pool's folder ready, and starting whichever of its HTCondor daemons do not run."""

from dataclasses import dataclass
from pathlib import Path

from glidepool.pool import files, identity
from glidepool.pool.condor import config, daemons, runtime
from glidepool.pool.condor.runtime.sources import Progress
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError, NeedsRestart
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.ledger import copying, database, working_copy
from glidepool.pool.security import unix_accounts
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Settings


@dataclass(frozen=True)
class Setup:
    """A pool that is ready for its factory to start."""

    home: Home
    identity: Identity
    keys: Keys

    @property
    def ledger_file(self) -> Path | None:
        """The ledger's own name, unless a server has it."""
        return _ledger_file(self.home, self.identity)

    @property
    def ledger(self) -> str:
        """Where the ledger is now, which may be in a working copy."""
        place = _ledger_place(self.home, self.identity)
        return place if database.is_server(place) else str(Path(place).resolve())


def prepare(home: Home, settings: Settings, progress: Progress = lambda *_: None) -> Setup:
    """Make the pool's folder ready, and start HTCondor if it does not run.

    This is safe to repeat. While the pool runs, it applies what can change without a stop.
    """
    home.make(settings.pool.shared)
    with files.locked(home.start_lock):
        known = identity.recall(home)
        chosen = identity.choose(home, settings.pool)
        running = daemons.master(home)
        if known:
            check_change(home, known, chosen, settings)
            _move_ledger(home, _ledger_place(home, known), _ledger_place(home, chosen))
        elif chosen.ledger:
            copying.require_empty(chosen.ledger)
        if chosen.shared:
            unix_accounts.service_account()
        runtime.install(home.runtime, settings.pool.htcondor, progress)
        if not running:
            runtime.check(home.runtime)
        if file := _ledger_file(home, chosen):
            working_copy.create(file)
        identity.remember(home, chosen)
        home.condor.mkdir(exist_ok=True)
        home.condor.chmod(0o755 if chosen.shared else 0o700)
        keys = Keys(home, chosen.trust_domain or chosen.name)
        changed = config.write(home, settings, chosen, keys)
        if not chosen.feeds_existing_pool and not running:
            # The children of a master that was killed may still hold the queue and the port.
            daemons.stop(home)
            daemons.require_free(chosen.addresses.bound, chosen.port, "port")
            unix_accounts.hand_over(home.condor, chosen.shared, choose=True)
            daemons.launch(Tools(home))
        elif running:
            unix_accounts.hand_over(home.condor, chosen.shared, choose=False)
            if changed:
                Tools(home).run("condor_reconfig")
    return Setup(home, chosen, keys)


def take_ledger(home: Home) -> None:
    """Get the ledger off a network file system, for a factory that is about to open it."""
    with files.locked(home.start_lock):
        if file := _ledger_file(home, identity.recall(home)):
            working_copy.take(file)


def put_ledger_back(home: Home) -> None:
    """Undo `take_ledger`, for a factory that has stopped."""
    with files.locked(home.start_lock):
        if file := _ledger_file(home, identity.recall(home)):
            working_copy.put_back(file)


def _ledger_place(home: Home, known: Identity) -> str:
    return known.ledger or str(home.ledger)


def _ledger_file(home: Home, known: Identity | None) -> Path | None:
    if not known or database.is_server(known.ledger):
        return None
    return Path(_ledger_place(home, known))


def _move_ledger(home: Home, old: str, new: str) -> None:
    """Move the ledger to where the settings want it. One that is gone is never made anew."""
    if not database.is_server(old):
        has_run = home.good_settings.exists()
        loss = working_copy.loss(Path(old))
        if loss and has_run and (old == new or copying.is_empty(new)):
            raise GlidepoolError(f"{loss}. See docs/recovery.md")
        if old != new:
            working_copy.put_back(Path(old))
    copying.move(old, new)


def is_up(home: Home) -> bool:
    if daemons.master(home):
        return True
    return home.factory_socket.exists() and files.is_locked(home.factory_lock)


def check_change(home: Home, known: Identity, chosen: Identity, settings: Settings) -> None:
    """Refuse a change of the settings that the pool cannot make, or not while it is up."""
    if (known.shared, known.feeds_existing_pool) != (chosen.shared, chosen.feeds_existing_pool):
        raise GlidepoolError(
            "a pool stays private, shared or a feeder of an existing one, "
            "as it was at its first up. For another sort, use another $GLIDEPOOL_HOME."
        )
    differs = chosen != known or not runtime.is_current(home.runtime, settings.pool.htcondor)
    if differs and is_up(home):
        raise NeedsRestart(
            "the addresses, ports, ledger and htcondor under [pool] "
            "change only while the pool is down. Run: glidepool down, then glidepool up"
        )
