"""Rows of the catalogue that nothing needs."""

import time

from glidepool.data.catalogue import Catalogue
from glidepool.data.files import File
from glidepool.data.sweeping import Sweeper


def test_what_no_name_task_or_job_needs_goes_and_the_rest_stays(open_ledger):
    catalogue = Catalogue(engine := open_ledger().engine)
    datasets = {
        use: catalogue.begin(0, "") for use in ("named", "refused", "queued", "ran", "given up")
    }
    for dataset in datasets.values():
        catalogue.extend(dataset, 0, [File("a", 1, "0" * 64, None, ())])
    catalogue.name(datasets["named"], "kept")
    tickets = {
        use: catalogue.add_split(datasets[use], "read", [[0]])
        for use in ("named", "refused", "queued", "ran")
    }
    catalogue.count(tickets["ran"], 7, {})
    sweeper = Sweeper(engine, lambda ticket: ticket == tickets["queued"])

    def left():
        splits = {use for use, ticket in tickets.items() if catalogue.parts(ticket)}
        return splits, {use for use, dataset in datasets.items() if catalogue.files(dataset)}

    sweeper.sweep(time.time())
    assert left() == (set(tickets), set(datasets))
    sweeper.sweep(time.time() + 8 * 86400)
    assert left() == ({"queued", "ran"}, {"named", "queued", "ran"})
