"""ARC's states that last too short a time to be caught on a real CE."""

import pytest

from glidepool.factory.sites.adapter import Condition, Place
from glidepool.factory.sites.arc import Arc, ArcSite
from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources


@pytest.mark.parametrize("state", ["EXITINGLRMS", "EXECUTED", "FINISHING"])
@pytest.mark.parametrize(
    ("started", "condition"), [(None, Condition.QUEUED), (5, Condition.RUNNING)]
)
def test_a_jobs_last_states_neither_make_a_start_nor_take_one_back(
    tmp_path, monkeypatch, state, started, condition
):
    (tmp_path / "token").write_text("opaque")
    site = ArcSite(kind="arc", host="localhost", token=str(tmp_path / "token"), ca=str(tmp_path))
    adapter = Arc(Place(site, Home(tmp_path), tmp_path, "gp-"))
    monkeypatch.setattr(adapter, "_states", lambda *_: {"7": state})
    pilot = Pilot("tag", "site", "vo", Resources(1, 1, 1), 60, 0, site_id="7", started=started)
    assert adapter.list([pilot])["tag"].condition is condition
