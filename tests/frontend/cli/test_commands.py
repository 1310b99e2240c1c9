"""The command line, where no pool runs."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from glidepool.frontend.cli import main


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIDEPOOL_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(
    "words", ["q", "history", "status", "wait", "rm 1", "run true", "why 1", "exec condor_q"]
)
def test_a_command_that_needs_a_pool_says_how_to_start_one(words):
    result = CliRunner().invoke(main, words.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.strip().endswith("glidepool up")


def test_down_with_no_pool_is_no_error():
    assert CliRunner().invoke(main, ["down"]).exit_code == 0


@pytest.mark.parametrize(
    ("module", "also"), [("cli", {"msgspec", "psutil"}), ("api", {"ssl", "requests"})]
)
def test_help_and_the_api_load_no_heavy_library(module, also):
    program = f"import sys, glidepool.frontend.{module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert f"glidepool.frontend.{module}" in loaded
    assert not ({"classad2", "pydantic", "sqlalchemy", "rich"} | also) & loaded
