"""A machine whose own name does not resolve. Here no name server can be reached, so each lookup says to try again."""

import socket
import time

import pytest

from support.lab import site


@pytest.fixture
def unknown_name():
    """This namespace is the test run's own."""
    usual = socket.gethostname()
    socket.sethostname("no-such-name")
    yield
    socket.sethostname(usual)


def test_a_pool_starts_and_runs_a_job_without_htcondors_minute_of_retries(unknown_name, lab):
    with pytest.raises(socket.gaierror, match="Temporary failure"):
        socket.getaddrinfo(socket.gethostname(), None)
    began = time.monotonic()
    lab.configure(site())
    lab.cli("up")
    assert lab.cli("run", "--wait", "--", "echo", "fine").stdout == "fine\n"
    lab.cli("doctor")
    assert time.monotonic() - began < 57, "HTCondor sleeps 19 times for 3 s"
