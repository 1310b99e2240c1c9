"""Firewalls and caches between a node and the pool."""

import pytest

from support import until
from support.lab import site
from support.services.firewall import cut_off, far_network, firewalled_node
from support.services.squid import squid


def test_a_node_that_takes_no_connection_runs_jobs_through_three_ports(lab):
    with firewalled_node([9618, 9620, 9621]) as node:
        ports = "port = 9618\ngateway_port = 9620\npayload_port = 9621\n"
        lab.up(f'[pool]\naddress = "{node.pool_address}"\n{ports}', site(max_cores=0))
        launcher = lab.root / "pilot.sh"
        launcher.write_text(lab.cli("pilot-script", "here").stdout)
        lab.launch(launcher, prefix=node.enter)
        (lab.work / "in").write_text("through the wall")
        outputs = lab.run("cat in; /usr/sbin/ip -brief address", 4, "transfer_input_files = in")
        assert all(
            output.startswith("through the wall") and f"{node.address}/" in output
            for output in outputs
        )
        lab.pool.down()


def test_the_job_of_a_pilot_that_is_cut_off_runs_elsewhere_after_the_stated_time_and_its_output_comes_once(
    lab,
):
    with far_network() as node:
        lab.up(
            f'[pool]\naddress = "{node.pool_address}"\nlost_after = "90 s"\n',
            site("far", max_cores=0),
            site(),
        )
        lab.pool.pause_site("here")
        launcher = lab.root / "pilot.sh"
        launcher.write_text(lab.cli("pilot-script", "far").stdout)
        pilot = lab.launch(launcher, prefix=node.enter)
        task = lab.submit(
            f"[ $GLIDEPOOL_SITE = here ] || {{ {lab.gated_script()}; }}; echo $GLIDEPOOL_SITE"
        )
        lab.started()
        until(
            lambda: lab.slot()["Cpus"] == 1
        )  # the collector offers the other core only once it has heard of this
        with cut_off(node):
            late = lab.submit(
                "echo $GLIDEPOOL_SITE"
            )  # matched with the pilot's other core, and never started there
            until(
                lambda: (
                    lab.tools.run("condor_q", str(late), "-af", "FirstJobMatchDate")
                    .stdout.strip()
                    .isdigit()
                )
            )
            lab.pool.resume_site("here")
            lab.release()  # so it ends there too
            assert lab.outputs(task, timeout=240) == lab.outputs(late) == ["here"]
        until(lambda: pilot.poll() is not None, 200)
        lost, again = lab.pool.history(task)[0].attempts
        assert (lost.exit_code, again.exit_code, (lab.work / f"out.{task}.0").read_text()) == (
            None,
            0,
            "here\n",
        )
        assert "nothing was heard from it for 90 s" in lab.rows(site="far")[0]["detail"]
        lab.pool.down()


def test_ten_pilots_behind_squid_fetch_the_payload_once(lab, cluster, keys_for):
    with squid(lab.root / "squid") as cache:
        lab.up(site(**keys_for("slurm"), cores=1, max_cores=10, http_cache=cache.address))
        lab.submit(lab.gated_script(), 10)
        lab.started(10)
        assert len(lab.rows(state="running")) == 10
        assert lab.pool.status()["payloads_served"] == pytest.approx(1)
        assert lab.site_status()["warnings"] == []
