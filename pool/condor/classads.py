"""HTCondor's ClassAd library, made ready.

Take it from here to read ads in the old syntax, or to evaluate any.
"""

import os
from pathlib import Path

import classad2

__all__ = ["NO_LOOKUP", "classad2"]

NO_LOOKUP = str(Path(__file__).with_name("templates") / "no_lookup.conf")


def _configure() -> None:
    """Load split, stringListMember and HTCondor's other functions.

    The library lacks them until it has read an ad in the old syntax.
    """
    theirs = os.environ.get("CONDOR_CONFIG")
    os.environ["CONDOR_CONFIG"] = NO_LOOKUP
    try:
        list(classad2.parseAds("Read = true", classad2.Parser.Old))
    finally:
        if theirs is None:
            del os.environ["CONDOR_CONFIG"]
        else:
            os.environ["CONDOR_CONFIG"] = theirs


_configure()
