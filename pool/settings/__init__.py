"""What the operator's one settings file may say. Other code imports these names from here."""

from glidepool.pool.settings.pool_table import ExistingPool, PoolSettings
from glidepool.pool.settings.section import SYNONYMS, Section, nearest
from glidepool.pool.settings.shares import VO, Costs, Group
from glidepool.pool.settings.sites import Check, Downtime, Site
from glidepool.pool.settings.values import (
    HOST_PATTERN,
    Amount,
    Count,
    Duration,
    Flag,
    FullPath,
    Host,
    Line,
    Name,
    Port,
    Price,
    Several,
    Size,
    T,
    User,
    Weight,
    matching,
    written,
)
from glidepool.pool.settings.whole_file import EVERYBODY, Settings

__all__ = [
    "EVERYBODY",
    "HOST_PATTERN",
    "SYNONYMS",
    "VO",
    "Amount",
    "Check",
    "Costs",
    "Count",
    "Downtime",
    "Duration",
    "ExistingPool",
    "Flag",
    "FullPath",
    "Group",
    "Host",
    "Line",
    "Name",
    "PoolSettings",
    "Port",
    "Price",
    "Section",
    "Settings",
    "Several",
    "Site",
    "Size",
    "T",
    "User",
    "Weight",
    "matching",
    "nearest",
    "written",
]
