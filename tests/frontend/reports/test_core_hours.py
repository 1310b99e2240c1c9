"""Periods, as people name them."""

from datetime import UTC, datetime, timedelta

import pytest

from glidepool.frontend.reports.core_hours import moment


def test_periods_are_read_as_people_name_them():
    assert (
        moment("2027-03")
        == moment(" 2027-03-01 ")
        == moment("2027-03-01T01:00+01:00")
        == datetime(2027, 3, 1, tzinfo=UTC)
    )
    assert abs(moment("1w") - moment("7 days")) < timedelta(minutes=1)
    assert f"{moment('Today'):%T %Z}" == "00:00:00 UTC"
    assert timedelta(1) <= datetime.now(UTC) - moment("yesterday") < timedelta(2, 60)


@pytest.mark.parametrize(
    ("text", "cause"), [("3m", "minutes or months"), ("01/02/2027", "not a time such as")]
)
def test_an_ambiguous_period_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        moment(text)
