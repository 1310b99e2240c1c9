"""What sites need of the pool's machine."""

import os
from pathlib import Path

from glidepool.factory import sites
from glidepool.pool.condor import limits

from support.lab import site


def needs(*tables):
    return limits.needs(sites.parse_settings("".join(tables), Path("glidepool.toml")))


def test_needs_are_those_of_every_site_full_of_its_smallest_pilots():
    assert needs(
        site("mixed", cores=[2, 8], max_cores=800),
        site("few", cores=[1, 4], max_cores=10_000, max_pilots=5),
        site("by-hand", max_cores=0),
    ) == limits.Needs(pilots=400 + 5, jobs=800 + 20)


def test_the_daemons_start_with_room_for_more_than_one_factory_carries():
    one_core = [site(name, cores=1, max_cores=10_000) for name in "abc"]
    assert 3 * 30_000 < needs(*one_core).open_files < limits.ROOMY


def test_a_cgroup_above_a_process_bounds_its_processes(tmp_path):
    for hierarchy in (tmp_path, tmp_path / "pids"):
        hierarchy.mkdir(exist_ok=True)
        (hierarchy / "pids.max").write_text("max\n")
    unbounded = limits.processes_of(os.getpid(), tmp_path)
    for hierarchy in (tmp_path, tmp_path / "pids"):
        (hierarchy / "pids.max").write_text("77\n")
    assert unbounded > limits.processes_of(os.getpid(), tmp_path) == 77
