"""Some rules exist twice: as ClassAd text that HTCondor evaluates, and in Python for the planner.

The tests here hold each pair together. They take the text from the configuration as it is really
written, and evaluate it with HTCondor's ClassAd library. No daemon runs.
"""

import os
import pwd
import re

import pytest

from glidepool.pool.condor import config
from glidepool.pool.condor.classads import classad2
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.security import unix_accounts
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Settings

PRIVATE = Identity("gptest", "127.0.0.1", 9618, 9619, 9620)


class Configuration:
    """The text of an HTCondor configuration, read as far as these tests need."""

    def __init__(self, text):
        self._values = {}
        lines = iter(text.splitlines())
        for line in lines:
            if block := re.fullmatch(r"(\S+) @=end", line):
                self._values[block[1]] = "\n".join(iter(lines.__next__, "@end"))
            elif setting := re.fullmatch(r"([\w.]+) = ?(.*)", line):
                name, value = setting.groups()
                self._values[name] = value.replace(f"$({name})", self._values.get(name, ""))

    def __getitem__(self, name):
        return self._values[name]

    def ad(self, list_name, **attributes):
        """An ad with the settings that a list such as SUBMIT_ATTRS names, and `attributes`."""
        ad = classad2.ClassAd()
        for name in re.findall(r"[^\s,]+", self[list_name]):
            if name in self._values:
                ad[name] = classad2.ExprTree(self[name])
        ad.update({name: value for name, value in attributes.items() if value is not None})
        return ad


@pytest.fixture(scope="session")
def configure_pool(tmp_path_factory):
    """Writes the configuration of a pool with the given settings, and reads it back."""

    def configure(settings, identity=PRIVATE):
        home = Home(tmp_path_factory.mktemp("rules"))
        keys = Keys(home, identity.name)
        if identity.feeds_existing_pool:
            return Configuration(config.for_existing_pool(home, settings, identity, keys))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(unix_accounts, "service_account", lambda: pwd.getpwuid(os.getuid()))
            config.write(home, settings, identity, keys)
        return Configuration(home.condor_config.read_text())

    return configure


@pytest.fixture(scope="session")
def pool(configure_pool):
    return configure_pool(Settings())


@pytest.fixture(scope="session")
def job_ad(pool):
    """Makes a job's ad with the expressions that condor_submit adds. None leaves one unset."""
    return lambda **attributes: pool.ad("SUBMIT_ATTRS", **{"Requirements": True, **attributes})


@pytest.fixture(scope="session")
def slot_ad():
    """Makes the ad of a pilot's startd, with its START, as it is after the factory's orders."""

    def make(slot, orders=""):
        startd = Configuration(config.startd(slot, PRIVATE, {}, vacate_time=10) + orders)
        return startd.ad("STARTD_ATTRS", START=classad2.ExprTree(startd["START"]))

    return make
