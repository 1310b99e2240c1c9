"""How HTCondor's tools are run."""

from glidepool.pool import files
from glidepool.pool.condor.tools import Tools
from glidepool.pool.home import Home
from glidepool.pool.queue import demand_ads


def test_condor_q_is_told_to_wait_for_a_large_queue(tmp_path):
    """Grouping 200,000 jobs takes longer than the 20 s that it waits by itself."""
    home = Home(tmp_path)
    for folder in (home.runtime / "bin", home.condor):
        folder.mkdir(parents=True)
    home.condor_config.touch()
    (home.condor / "as-caller").touch()
    files.write(
        home.runtime / "bin/condor_q",
        f"#!/bin/sh\necho $_CONDOR_TOOL_TIMEOUT_MULTIPLIER > {tmp_path}/told\n",
        0o755,
    )
    demand_ads.read(Tools(home))
    assert int((tmp_path / "told").read_text()) * 20 >= 300
