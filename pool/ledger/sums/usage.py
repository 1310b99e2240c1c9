"""The ledger's copy of past usage, from which fair share carries on after a restart."""

from collections.abc import Mapping

from sqlalchemy import Engine, select

from glidepool.pool.demand import Account
from glidepool.pool.ledger import schema


def load(engine: Engine) -> tuple[dict[tuple[str, Account], float], float]:
    """The amounts by site and account, and the time for which they hold."""
    with engine.connect() as connection:
        rows = connection.execute(select(schema.usage)).all()
    amounts = {(row.site, Account(row.vo, row.group, row.user)): row.amount for row in rows}
    return amounts, max((row.at for row in rows), default=0)


def save(engine: Engine, amounts: Mapping[tuple[str, Account], float], at: float) -> None:
    rows = [
        {"site": site, **account._asdict(), "amount": value, "at": at}
        for (site, account), value in amounts.items()
    ]
    with engine.begin() as connection:
        connection.execute(schema.usage.delete())
        if rows:
            connection.execute(schema.usage.insert(), rows)
