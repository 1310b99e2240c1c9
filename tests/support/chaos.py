"""Faults for a campaign. Each kills only processes of the test's own pool, or of its own site services."""

import signal
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

from glidepool.frontend.api import GlidepoolError

from support.lab import kill
from support.services.firewall import cut_off


class Chaos:
    """The seed fixes the order and length of the faults. Whom they hit depends on what runs at that moment."""

    def __init__(self, lab, dice, far, grid_engine, gap, longest):
        self.lab, self.dice, self.far, self.grid_engine = lab, dice, far, grid_engine
        self.gap, self.longest = gap, longest
        self.done, self._over, self._errors = Counter(), threading.Event(), []
        self._killed_jobs = set()

    @contextmanager
    def raging(self):
        """Sudden faults come one after another, and beside them so do those that last. Each comes at least once."""
        sudden = [
            self.factory,
            self.collector,
            self.schedd,
            self.job,
            self.pilot,
            self.startd,
            self.node,
        ]
        lasting = [self.black_hole, self.network, self.site]
        rounds = [
            [self.dice.sample(faults, len(faults)) for _ in range(200)]
            for faults in (sudden, lasting)
        ]
        threads = [
            threading.Thread(target=self._rage, args=(order, self.dice.random()))
            for order in rounds
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._over.set()
            for thread in threads:
                thread.join()
        for error in self._errors:
            raise error

    def _rage(self, rounds, seed):
        dice = type(self.dice)(seed)
        try:
            for number, faults in enumerate(rounds):
                for fault in faults:
                    if number and self._over.is_set():
                        return
                    time.sleep(dice.uniform(2, self.gap))
                    hit = fault(dice.uniform(0.2, 1) * self.longest, dice.random())
                    self.done[fault.__name__] += hit is not False
                    print(time.strftime("%T"), fault.__name__, hit or "", flush=True)
        except Exception as error:  # noqa: BLE001 - it fails the test
            traceback.print_exc()
            self._errors.append(error)

    def factory(self, seconds, luck):
        self.lab.stop_factory(signal.SIGKILL)
        time.sleep(seconds / 8)
        self.lab.pool.up()  # as systemd would

    def collector(self, seconds, luck):
        return self._daemon("collector")

    def schedd(self, seconds, luck):
        return self._daemon("schedd")

    def job(self, seconds, luck):
        """No job twice: that would be a failure of its own."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = process.cmdline()
                if (
                    len(words) == 3
                    and words[0] == "/bin/sh"
                    and self._is_ours(process)
                    and words[2] not in self._killed_jobs
                ):
                    self._killed_jobs.add(words[2])
                    process.kill()
                    return words[2]
        return False

    def pilot(self, seconds, luck):
        return self._of_a_pilot(luck, lambda startd, family: [startd.parent()])

    def startd(self, seconds, luck):
        return self._of_a_pilot(luck, lambda startd, family: [startd])

    def node(self, seconds, luck):
        """All of a pilot at once, as when its node loses power."""
        return self._of_a_pilot(luck, lambda startd, family: [*startd.parent().children(), *family])

    def black_hole(self, seconds, luck):
        (hole := self.lab.public / "hole.n1").touch()
        time.sleep(seconds)
        hole.unlink()

    def network(self, seconds, luck):
        with cut_off(self.far):
            time.sleep(seconds)
        return f"{seconds:.0f} s"

    def site(self, seconds, luck):
        self.grid_engine.master.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.grid_engine.master.send_signal(signal.SIGCONT)

    def _is_ours(self, process):
        return process.environ().get("GLIDEPOOL_PILOT") in {row["tag"] for row in self.lab.rows()}

    def _daemon(self, name):
        kill(found := list(filter(None, [self.lab.daemon(name)])))
        return bool(found)

    def _of_a_pilot(self, luck, victims):
        with suppress(IndexError, StopIteration, psutil.Error, GlidepoolError):
            running = self.lab.rows(state="running")
            tag = running[int(luck * len(running))]["tag"]
            family = self.lab.processes_of(tag)
            kill(
                victims(
                    next(p for p in family if any("condor_startd" in word for word in p.cmdline())),
                    family,
                )
            )
            return tag
        return False
