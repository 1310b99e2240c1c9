"""Before a job is submitted, the factory names the VO that the schedd's transform will give it."""

import random
import re

import pytest

from glidepool.pool.condor.classads import classad2
from glidepool.pool.identity import Identity
from glidepool.pool.queue import unsubmitted
from glidepool.pool.settings import Settings

USERS = ("alice", "bob", "carol")
WORDS = ("cdf", "CDF", "Atlas", "atlas", "Higgs-1", "dzero", "unknown")
ADDRESS = ("gptest", "127.0.0.1", 9618, 9619, 9620)
POOLS = {
    "private": Identity(*ADDRESS),
    "shared": Identity(*ADDRESS, shared=True),
    "feeding": Identity(*ADDRESS, collector="127.0.0.1:9618", trust_domain="theirs"),
}


def evaluate(expression, ad, pool):
    """Only a daemon loads the tables of userMap, so each call is replaced here by its result."""
    while call := re.search(r'userMap\("(\w+)", ', expression):
        end = closing_bracket(expression, call.end())
        key = classad2.ExprTree(expression[call.end() : end]).eval(ad)
        table = dict(re.findall(r"\* (\S+) (\S+)", pool[f"CLASSAD_USER_MAPDATA_{call[1]}"]))
        found = classad2.quote(table[key]) if key in table else "undefined"
        expression = expression[: call.start()] + found + expression[end + 1 :]
    return classad2.ExprTree(expression).eval(ad)


def closing_bracket(text, start):
    return next(
        end
        for end in range(start, len(text))
        if text[end] == ")" and text.count("(", start, end) == text.count(")", start, end)
    )


def transform(ad, pool):
    """Apply the transform of vos.j2, as the schedd would."""
    macros = {}
    is_skipping = False
    for line in pool["JOB_TRANSFORM_Glidepool"].splitlines():
        match line.split(None, 2):
            case ["endif"]:
                is_skipping = False
            case ["if", "!", macro]:
                is_skipping = macros[macro]
            case ["if", macro]:
                is_skipping = not macros[macro]
            case _ if is_skipping:
                pass
            case ["EVALMACRO", name, expression]:
                macros[f"$({name})"] = evaluate(expression, ad, pool) is True
            case ["EVALSET" | "SET", name, expression]:
                ad[name] = evaluate(expression, ad, pool)
            case [word, *_]:
                assert word in ("#", "DELETE"), f"this test cannot apply {line!r}"


def random_settings(rng, count):
    aliases = {"cdf": [], "Atlas": ["Higgs-1"], "dzero": []}
    vos = {
        name: {"aliases": aliases[name], "users": rng.sample(USERS, rng.randrange(3))}
        for name in rng.sample(list(aliases), count)
    }
    return Settings(vos=vos)


def random_job(rng):
    """The attributes that condor_submit makes of the ways in which a submit file names a payer."""
    user = rng.choice(USERS)
    job = {"ClusterId": 1, "Owner": user}
    prefix = rng.choice(["", "", "group_", "group_u_"])
    group = prefix + rng.choice(WORDS) + rng.choice(["", ".analysis"])
    job |= rng.choice(
        [
            {},
            {"AcctGroup": group, "AcctGroupUser": user, "AccountingGroup": f"{group}.{user}"},
            {"AcctGroupUser": user, "AccountingGroup": user},
            {"AccountingGroup": f"{group}.{user}"},
        ]
    )
    if rng.random() < 0.5:
        job["ProjectName"] = rng.choice(WORDS)
    return job


@pytest.mark.parametrize("kind", POOLS)
def test_the_factory_and_the_schedd_choose_the_same_vo(kind, configure_pool):
    identity = POOLS[kind]
    seen = set()
    for seed, count in enumerate([1, 2, 2, 3, 3]):
        rng = random.Random(seed)
        settings = random_settings(rng, count)
        pool = configure_pool(settings, identity)
        is_open = count == 1 and not any(vo.users for vo in settings.vos.values())
        for _ in range(40):
            job = random_job(rng)
            ad = classad2.ClassAd(job)
            transform(ad, pool)
            user = ad["GlidepoolUser"]
            expected = unsubmitted.vo_of(classad2.ClassAd(job), user, settings)
            # Membership is the one part of the rule that only the schedd applies.
            needs_membership = identity.has_several_users and not is_open
            if expected and needs_membership and user not in settings.vos[expected].users:
                expected = ""
            assert ad["GlidepoolVO"] == expected, (job, settings.vos)
            seen.add(expected)
    assert seen == {"", "cdf", "Atlas", "dzero"}
