"""The whole settings file, and the rules that hold between its tables."""

from typing import Annotated, Self

from pydantic import AfterValidator
from pydantic import model_validator as validator

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings.pool_table import PoolSettings
from glidepool.pool.settings.section import Section, nearest
from glidepool.pool.settings.shares import VO, Costs
from glidepool.pool.settings.sites import Check, Site
from glidepool.pool.settings.values import Name

EVERYBODY = "everybody"  # the one VO of a pool whose settings name none


class Settings(Section):
    """The whole settings file."""

    pool: PoolSettings = PoolSettings()
    sites: dict[Name, Site] = {}
    vos: Annotated[dict[Name, VO], AfterValidator(lambda vos: vos or {EVERYBODY: VO()})] = {}
    costs: Costs = Costs()
    checks: tuple[Check, ...] = ()

    def site(self, name: str) -> Site:
        if name not in self.sites:
            raise GlidepoolError(f"there is no site {name!r}; {nearest(name, self.sites)}")
        return self.sites[name]

    def vo_names(self) -> dict[str, str]:
        """The VO for each name by which a job may ask for it, in lower case."""
        return {
            alias.lower(): name for name, vo in self.vos.items() for alias in (name, *vo.aliases)
        }

    @validator(mode="after")
    def _names_differ(self) -> Self:
        tables = {
            "sites": list(self.sites),
            "vos": [alias for name, vo in self.vos.items() for alias in (name, *vo.aliases)],
        }
        for name, vo in self.vos.items():
            tables[f"vos.{name}.groups"] = list(vo.groups)
        for table, names in tables.items():
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(
                    f"{table}: two names are the same, or differ only in letter case, "
                    "which HTCondor ignores"
                )
        return self

    @validator(mode="after")
    def _sites_agree_with_vos(self) -> Self:
        for name, site in self.sites.items():
            for vo in (*site.vos, *site.per_vo, *site.shares, *site.floors, *site.caps):
                if vo not in self.vos:
                    raise ValueError(f"sites.{name}: no VO {vo!r}; {nearest(vo, self.vos)}")
            for vo, floor in site.floors.items():
                may_use_site = not site.vos or vo in site.vos
                most = self.vos[vo].max_cores
                if not may_use_site or (most is not None and most < floor):
                    raise ValueError(
                        f"sites.{name}: {vo} cannot reach its floor, "
                        "given `vos` and its own `max_cores`"
                    )
        return self

    @validator(mode="after")
    def _not_both_shared_and_existing(self) -> Self:
        if self.pool.shared and self.pool.existing:
            raise ValueError(
                "pool: an existing pool has its own users, so it cannot also be shared"
            )
        return self

    @validator(mode="after")
    def _checks_name_sites(self) -> Self:
        for check in self.checks:
            for site in check.sites:
                if site not in self.sites:
                    raise ValueError(
                        f"check {check.name!r}: no site {site!r}; {nearest(site, self.sites)}"
                    )
        return self
