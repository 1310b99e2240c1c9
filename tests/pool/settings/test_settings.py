"""The settings file, as people write it."""

import re
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.frontend.admin import first_settings
from glidepool.pool import units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.settings import nearest

SITE = '[sites.here]\nkind = "local"\n'
EXAMPLES = sorted(Path(__file__).parents[3].glob("config/**/*.toml"))


def parse(text):
    return sites.parse_settings(text, Path("glidepool.toml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SITE + "max_core = 4", "sites.here: unknown key 'max_core'; did you mean 'max_cores'?"),
        (SITE + "memory = 4", "did you mean 'memory_per_core'?"),
        (SITE + "node = ['a']", "did you mean 'nodes'?"),
        ('[sites.a]\nkind = "sge"\nqueue = "x"', "did you mean 'partition'?"),
        ('[sites.a]\nkind = "slurm"\nssh = "me@host:22"', "ssh://me@host:port"),
        ("[site.here]", "unknown key 'site'; did you mean 'sites'?"),
        (
            '[sites.here]\nkind = "locl"',
            "sites.here.kind: unknown kind 'locl'; did you mean 'local'?",
        ),
        ("[sites.here]\ncores = 1", "sites.here.kind: missing"),
        ('[sites]\nkind = "local"', "a site is a table of its own"),
        (SITE + "walltime = 12", "sites.here.walltime: 12 is not a time with a unit"),
        (SITE + 'memory_per_core = "2 gigs"', "sites.here.memory_per_core: '2 gigs' is not a size"),
        (SITE + "cores = 0", "sites.here.cores: should be greater than 0"),
        (SITE + "cores = true", "sites.here.cores: should be a valid integer"),
        (SITE + "cores = 8\nmax_cores = 4", "a pilot of 8 cores is more than max_cores = 4"),
        ('[sites."a b"]\nkind = "local"', "'a b' is not a name"),
        ("[vos.cdf]\nshares = 3", "vos.cdf: unknown key 'shares'; did you mean 'share'?"),
        ("[vos.cdf]\n[vos.CDF]", "differ only in letter case"),
        ('[vos.cdf]\nusers = ["a\\n@end"]', "is not a user name"),
        ('[checks]\nname = "x"', "checks: should be a list of tables, as in [[checks]]"),
        ('[[checks]]\nname = "x"', "checks.run: missing"),
        (
            SITE + '[[checks]]\nname = "x"\nrun = "true"\nsites = "her"',
            "no site 'her'; did you mean 'here'?",
        ),
        ("[pool\n", "line 1"),
    ],
)
def test_a_mistake_is_named_with_its_key(text, message):
    with pytest.raises(GlidepoolError, match=re.escape(message)):
        parse(text)


def test_a_file_saved_on_windows_reads_as_the_clean_one(tmp_path):
    text = (
        SITE + 'cores = [1, 4]\nwalltime = "90 min"\n[[checks]]\nname = "é"\nrun = """\na\nb"""\n'
    )
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert sites.load_settings(tmp_path / "saved") == parse(text)
    (tmp_path / "saved").write_text(text, encoding="utf-16")
    with pytest.raises(GlidepoolError, match="save it as UTF-8"):
        sites.load_settings(tmp_path / "saved")


def test_sizes_and_times_may_be_spelt_in_many_ways():
    assert {units.megabytes(text) for text in ("2 GB", "2G", "2gib", "2048 MB", " 2.0 gb ")} == {
        2048
    }
    assert {
        units.seconds(text) for text in ("90 min", "1.5h", "1 h 30 min", "1:30:00", "5400 s")
    } == {5400}


def test_init_writes_what_holds_without_a_file_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # no Slurm
    home = Home(tmp_path / "new")
    defaults = sites.load_settings(home.settings)
    first_settings.write(home, bool)
    assert sites.load_settings(home.settings) == defaults
    assert (list(defaults.sites), list(defaults.vos)) == (["here"], ["everybody"])
    with pytest.raises(GlidepoolError, match="exists already"):
        first_settings.write(home, bool)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_is_valid(path):
    assert sites.load_settings(path).sites


def test_no_choice_is_offered_where_there_is_none():
    assert (nearest("x", []), nearest("x", ["b", "a"])) == (
        "there are none yet",
        "choose from: a, b",
    )
