"""A schedd that keeps its jobs' ads in memory, and evaluates selections with HTCondor's library."""

from glidepool.pool.condor import hold_codes
from glidepool.pool.condor.classads import classad2
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import JobStatus


class MemorySchedd(Schedd):
    """It has no tools, so a method that would run one fails."""

    def __init__(self):
        self.jobs = {}
        """The ads, by id."""

    def add(self, task, number, **attributes):
        ad = {"ClusterId": task, "ProcId": number, "JobStatus": JobStatus.IDLE.value, **attributes}
        self.jobs[f"{task}.{number}"] = classad2.ClassAd(ad)

    def put_on_hold(self, ad, code, reason):
        ad["JobStatus"] = JobStatus.HELD.value
        ad["HoldReasonCode"] = code
        ad["HoldReason"] = reason
        ad["NumHolds"] = ad.get("NumHolds", 0) + 1

    def ads(self, which, attributes, most=None):
        chosen = self._chosen(which)[:most]
        return [{name: ad.eval(name) for name in attributes if name in ad} for ad in chosen]

    def edit(self, which, expressions):
        for ad in self._chosen(which):
            for name, text in expressions.items():
                ad[name] = classad2.ExprTree(text)

    def hold(self, which, reason):
        chosen = self._chosen(which & selection.NOT_ENDED & ~selection.HELD)
        for ad in chosen:
            self.put_on_hold(ad, hold_codes.BY_PERSON, reason)
        return bool(chosen)

    def release(self, which):
        chosen = self._chosen(which & selection.HELD)
        for ad in chosen:
            ad["JobStatus"] = JobStatus.IDLE.value
            del ad["HoldReasonCode"]
            del ad["HoldReason"]
        return bool(chosen)

    def _chosen(self, which):
        constraint = classad2.ExprTree(which.constraint)
        return [ad for ad in self.jobs.values() if constraint.eval(ad) is True]
