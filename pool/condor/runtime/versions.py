"""The releases of HTCondor that we work with.

The version of the Python bindings is no part of this. They only parse and evaluate ClassAds, and
never talk to a daemon.
"""

from glidepool.pool.errors import GlidepoolError

TESTED = "25.14.1"
"""The release whose official tarball is fetched."""
MAJORS = ("25", "26")
"""HTCondor keeps each major compatible with the next, so the one after the tested one is here."""
IN_WORDS = " or ".join(MAJORS)


def is_usable(version: str) -> bool:
    return version.partition(".")[0] in MAJORS


def require_usable(version: str, cure: str = "") -> None:
    """Refuse a version that we cannot work with. `cure` tells the operator what to do."""
    if is_usable(version):
        return
    cure = cure or "Name such a one as pool.htcondor, or remove that setting and one is fetched."
    raise GlidepoolError(
        f"HTCondor {version} does not work with glidepool: "
        f"it must be a release of {IN_WORDS}. {cure}"
    )
