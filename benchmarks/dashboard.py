"""Every page of the dashboard with 1,000,000 attempts in the ledger, beside the same with fewer."""

import random
import subprocess
import time
from pathlib import Path

import requests
from bench import GLIDEPOOL, pool, report, spread

from glidepool.frontend.api import Pool
from glidepool.pilot.endings import Ending
from glidepool.pool.ledger import database, schema
from glidepool.pool.ledger.records import Node, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.sums.hourly_sums import HourlySums
from glidepool.pool.resources import Resources

SITES, VOS, USERS, NODES, DAYS, RUNS = 5, 3, 12, 2000, 30, 5
PER_PILOT, PER_TASK = 20, 1000
FIRST = 1000  # the made-up tasks' numbers start here, beyond the real one's
SETTINGS = "".join(
    f'[sites.s{n}]\nkind = "local"\nmax_cores = {(2 if not n else 0)}\n' for n in range(SITES)
)
SETTINGS += "".join(f"[vos.v{n}]\n" for n in range(VOS))
PAGES = ["", "?period=30d", "sites", "nodes", "shares", "tasks", "tasks/1", f"tasks/{FIRST}"]
PAGES += [f"tasks/{FIRST}?state=failed", f"jobs/{FIRST}.7", "jobs/1.0", "new"]


def fill(ledger: Ledger, count: int) -> None:
    """A month of work up to ten minutes ago, a tenth of it in the first task. One job in twenty has failed."""
    dice, now = random.Random(1), time.time()
    for batch in range(0, count, 50_000):
        pilots, attempts, jobs = [], [], []
        for index in range(batch, min(count, batch + 50_000)):
            task, number = (
                (FIRST, index)
                if index < count // 10
                else (FIRST + 1 + index // PER_TASK, index % PER_TASK)
            )
            who = {"vo": f"v{task % VOS}", "user": f"u{task % USERS}"}
            if not index % PER_PILOT:
                start, node = now - 7000 - DAYS * 86400 * (1 - index / count), dice.randrange(NODES)
                where = {"site": f"s{node % SITES}", "node": f"n{node}"}
                life = {
                    "started": start,
                    "joined": start + 20,
                    "since": start + 6400,
                    "ending": Ending.IDLE,
                }
                size = Resources(1, 2048, 1000)
                pilots.append(
                    Pilot(
                        f"p{index}",
                        **where,
                        vo=who["vo"],
                        asked=size,
                        walltime=43200,
                        created=start,
                        state=State.ENDED,
                        **life,
                    )
                )
            began, code = (
                start + 20 + index % PER_PILOT * 300,
                dice.choice([0] * 19 + [dice.randrange(1, 4)]),
            )
            common = {"number": number, "exit_code": code, **who, **where}
            times = {
                "start": began,
                "end": began + 295,
                "blame": "application" if code else "ordinary",
            }
            attempts.append(
                {
                    "task": task,
                    "run": 1,
                    "pilot": pilots[-1].tag,
                    "reason": "",
                    "cores": 1,
                    **common,
                    **times,
                }
            )
            ending = {
                "state": "failed" if code else "succeeded",
                "reason": f"exit code {code}" if code else "",
            }
            texts = dict.fromkeys(("output", "error", "step", "dag_node"), "") | {
                "command": f"simulate --seed {index}"
            }
            jobs.append(
                {
                    "cluster": task,
                    "task": task,
                    "submitted": start,
                    "ended": began + 295,
                    **common,
                    **ending,
                    **texts,
                }
            )
        ledger.add(pilots)
        with ledger.engine.begin() as connection:
            connection.execute(schema.attempts.insert(), attempts)
            connection.execute(schema.jobs.insert(), jobs)
    ledger.save_nodes(
        Node(f"s{n % SITES}", f"n{n}", '{"OpSysAndVer": "\\"AlmaLinux9\\""}', now)
        for n in range(NODES)
    )
    with ledger.engine.begin() as connection:
        sums = "sum(state = 'succeeded'), sum(state = 'failed'), 0, ''"
        connection.exec_driver_sql(
            f"insert into tasks select task, vo, user, command, {sums} from jobs group by task"
        )
        load = [
            (step, (now // step - back) * step, site, f"v{vo}", dice.uniform(5, 15) * step)
            for step, steps in ((60, 2880), (3600, DAYS * 24))
            for back in range(steps)
            for site in ("", *(f"s{n}" for n in range(SITES)))
            for vo in range(VOS)
        ]
        database.add_to(connection, schema.load, load)


def measure(ours: Pool, count: int) -> None:
    ours.down()
    fill(ledger := Ledger(ours.home.ledger), count)
    began = time.monotonic()
    while HourlySums(ledger.engine).roll_up(time.time()):
        pass
    report(f"{count:,} attempts: rolling them up (s)", f"{time.monotonic() - began:.1f}")
    ledger.close()
    ours.up()
    Path("busy.sub").write_text(
        "executable = /bin/sleep\narguments = 600\noutput = o\naccounting_group = v0\nqueue 500\n"
    )
    ours.submit("busy.sub")
    while not ours.tasks(1).tasks[0].running:
        time.sleep(1)
    with subprocess.Popen(
        [GLIDEPOOL, "web", "--folder", "web"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as web:
        try:
            browser = requests.Session()
            browser.trust_env = False
            base = browser.get(web.stdout.readline().decode().strip()).url
            times = {page: [] for page in PAGES}
            for page in PAGES * RUNS:
                time.sleep(0.5)  # so that some have to wait for a fresh look at the queue
                began = time.monotonic()
                browser.get(base + page).raise_for_status()
                times[page].append(time.monotonic() - began)
        finally:
            web.terminate()
    for page in PAGES:
        report(f"{count:,} attempts: /{page} (s)", spread(times[page]))


if __name__ == "__main__":
    for count in (1000, 100_000, 1_000_000):
        with pool(SETTINGS) as ours:
            measure(ours, count)
