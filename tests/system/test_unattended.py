"""Sites that misbehave, and the operator's hand on them. Scripts stand in for faults that no real site will show."""

import http.server
import socket
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from support import until
from support.lab import site


def downtime(start, end):
    start, end = (
        (datetime.now(UTC) + timedelta(seconds=offset)).isoformat() for offset in (start, end)
    )
    return f"downtimes = [{{ start = {start}, end = {end} }}]\n"


def test_a_site_whose_status_hangs_keeps_its_pilots_and_delays_no_other(lab):
    lab.stand_in("sbatch", "cat > /dev/null; echo 7")
    lab.stand_in("squeue", f"[ -e {lab.public}/answers ] || exec sleep 6000")
    others = [site(name, cores=1, max_cores=1) for name in "abcd"]
    lab.up(site("slow", kind="slurm", cores=1, max_cores=1, timeout="8 s"), *others)
    lab.submit(lab.gated_script(), 5)
    lab.started(4)
    until(lambda: "squeue gave no answer in 8 s" in str(lab.site_status("slow")["closed"]))
    assert [row["state"] for row in lab.rows(site="slow")] == ["queued"]
    lab.release("answers")  # and it no longer knows that job
    assert until(lambda: lab.rows(site="slow", state="ended"))[0]["ending"] == "silent"


def test_a_site_that_refuses_everything_is_backed_off_and_comes_back_unaided(lab):
    lab.stand_in(
        "sbatch",
        f"""
        [ -e {lab.public}/mended ] || {{ echo "sbatch: error: Invalid account" >&2; exit 1; }}
        script=$(cat); (printf '%s\\n' "$script" | setsid sh > /dev/null 2>&1 &); echo $$
        """,
    )
    lab.stand_in("squeue", "true")
    lab.up(site(kind="slurm", cores=1))
    task = lab.submit("echo ran", 4)
    until(lambda: len(lab.rows(ending="refused")) == 5)
    assert len(lab.rows()) <= 6, "after the first four, one at a time"
    assert (
        " ".join(lab.cli("status").stdout.partition("Needs attention")[2].split()).count(
            "Invalid account"
        )
        == 1
    )
    lab.release("mended")
    assert lab.outputs(task) == ["ran"] * 4
    assert (lab.site_status()["failures"], lab.site_status()["closed"]) == ([], {})


def test_a_cache_that_refuses_hangs_or_cuts_off_costs_one_warning(lab):
    class CutsOff(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"the first few bytes")

    with ExitStack() as stack:
        refuses, hangs = (
            stack.enter_context(socket.socket()),
            stack.enter_context(socket.create_server(("127.0.0.1", 0))),
        )
        refuses.bind(("127.0.0.1", 0))
        cuts = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), CutsOff))
        threading.Thread(target=cuts.serve_forever, args=(0.05,)).start()
        stack.callback(cuts.shutdown)
        caches = {"refused": refuses, "timed": hangs, "cut": cuts.socket}
        addresses = {word: f"127.0.0.1:{cache.getsockname()[1]}" for word, cache in caches.items()}
        lab.up(
            *(
                site(word, cores=1, max_cores=2, http_cache=address)
                for word, address in addresses.items()
            )
        )
        lab.submit(lab.gated_script(), 6)
        lab.started(6)
    for word in caches:
        (warning,) = lab.site_status(word)["warnings"]
        assert word in warning
        assert lab.site_status(word)["failures"] == []


def test_limits_hold_even_when_a_site_seems_to_lose_every_pilot(lab):
    lab.up(site(kind="gated", cores=1, max_cores=100, max_queued=3, pilots_per_minute=5))
    lab.submit(count=50)
    until(lambda: len(lab.queued_at()) == 3)
    for _ in range(3):
        for launcher in lab.queued_at():
            launcher.with_suffix(".state").write_text("pre-empted")
        until(lambda: not lab.queued_at() or len(lab.rows()) == 5)
        lab.cycles(2)
    assert len(lab.rows()) == 5
    assert lab.site_status()["failures"] == [], "pre-emption is nobody's fault"


def test_a_pause_cancels_queued_pilots_and_outlasts_a_restart(lab):
    lab.up(site(kind="gated"))
    task = lab.submit()
    until(lab.queued_at)
    assert "did you mean 'here'" in lab.cli("site", "pause", "hree", status=1).stderr
    lab.cli("site", "pause", "here", "--reason", "new kernel")
    until(lambda: not lab.queued_at())
    lab.stop_factory()
    lab.up()
    assert lab.reasons(task)[0]["reason"] == "here: paused: new kernel"
    assert "paused: new kernel" in lab.cli("site", "list").stdout
    lab.cli("site", "resume", "here")
    until(lab.queued_at)


def test_pilots_end_before_a_downtime_and_none_goes_during_one(lab):
    lab.up(site() + downtime(-60, 3600))
    long, short = lab.submit(more="+MaxRuntime = 7200"), lab.submit(more="+MaxRuntime = 60")
    assert "in a downtime until" in lab.reasons(short)[0]["reason"]
    lab.configure(site() + downtime(1800, 3600))
    lab.outputs(short)
    (row,) = lab.rows()
    assert row["deadline"] < row["created"] + 1800
    assert lab.reasons(long)[0]["reason"] == "here: a downtime starts before it would end"


def test_changed_settings_lose_no_pilot_even_of_a_site_that_is_removed(lab):
    lab.up(site())
    task = lab.submit(lab.gated_script())
    lab.started()
    lab.configure(site("new"), "[vos.everybody]\n[vos.more]\n")
    until(
        lambda: (
            "more"
            in lab.tools.run("condor_config_val", "-schedd", "SUBMIT_REQUIREMENT_VO_REASON").stdout
        )
    )
    assert lab.run("echo $GLIDEPOOL_SITE", more="accounting_group = more") == ["new"]
    lab.release()
    lab.outputs(task)
    assert len(lab.pool.history(task)[0].attempts) == 1
    assert until(lambda: lab.rows(site="here", state="ended"))[0]["ending"] == "retired"


def test_a_launcher_run_by_hand_joins_once(lab):
    lab.up(site(max_cores=0))
    launcher = lab.root / "pilot.sh"
    launcher.write_text(lab.cli("pilot-script", "here", "--cores", 3).stdout)
    lab.pool.down()
    lab.up()
    lab.launch(launcher)
    assert lab.run("echo by hand", more="request_cpus = 3") == ["by hand"]
    again = lab.root / "again.sh"
    assert lab.launch(again, launcher.read_text()).wait(30) == 1
    assert "used already" in again.with_suffix(".out").read_text()
