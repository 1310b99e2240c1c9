"""The log's lines about pilots."""

import logging

from glidepool.factory import logs
from glidepool.factory.pilots import site_reports
from glidepool.pool import units
from glidepool.pool.ledger.records import Pilot, State

log = logging.getLogger(__name__)


def sent(pilot: Pilot, reason: str) -> None:
    words = f"to {pilot.site}, {units.count(pilot.asked.cores, 'core')} of {pilot.vo}, {reason}"
    log.info("pilot %s: %s", pilot.tag, words, extra=logs.about(pilot))


def pilot_changed(pilot: Pilot) -> None:
    if pilot.state is not State.ENDED or not pilot.ending:
        return
    if site_reports.has_failed(pilot):
        log.warning(
            "pilot %s ended: %s", pilot.tag, site_reports.describe(pilot), extra=logs.about(pilot)
        )
    else:
        words = ": ".join(filter(None, (pilot.ending.value, pilot.detail)))
        log.info("pilot %s ended: %s", pilot.tag, words, extra=logs.about(pilot))
