"""Starting a pool. It is slow to import, since the settings are checked against every kind of site."""

from glidepool.factory import sites, supervisor
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import OpenPool
from glidepool.frontend.admin.factory_process import reach_factory, require_operator
from glidepool.pool import setup
from glidepool.pool.condor import config, daemons
from glidepool.pool.condor.runtime.sources import Progress
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home


def up(home: Home, progress: Progress) -> None:
    require_operator(home)
    settings = sites.pool_settings(home)
    was_running = daemons.master(home)
    try:
        setup.prepare(home, settings, progress)
        progress("Starting the pool", 0, 0)
        reach_factory(home)
        client.ask(home, OpenPool())
    except BaseException:
        if not was_running and not supervisor.find(home):
            daemons.stop(home)
        raise


def existing_pools_config(home: Home) -> str:
    settings = sites.pool_settings(home)
    if not settings.pool.existing:
        raise GlidepoolError(
            f"this is for feeding an existing pool: name it under [pool.existing] in {home.settings}"
        )
    ready = setup.prepare(home, settings)
    return config.for_existing_pool(home, settings, ready.identity, ready.keys)
