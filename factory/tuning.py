"""The factory's constants, each with its reason. Times are in seconds."""

# ---- The cycle

WATCH = 0.1
"""How often the queue's and the settings' files are looked at. A look is one stat."""
REST = 30
"""The longest time between two cycles, when nothing happens."""
MIN_GAP = 0.3
"""The shortest time between two cycles, so that a burst of events is one cycle."""
BUSY_GAP = 2
"""The shortest gap while only the queue changes, as it does all the time when jobs are short."""
QUICK_CYCLE = 0.3
"""A pool whose cycle takes no longer than this never counts as large."""
LARGE_POOL = 5000
"""A pool with slower cycles is large if it has more jobs than this, each pilot counted as ten."""
DUTY = 0.2
"""The share of the time that a large pool's cycles take at most."""
FRESHNESS = 5
"""A question to a small pool waits this long at most for a fresh look at the queue."""
BOOKING = 60
"""How often ended jobs are entered in the ledger, unless somebody asks for them sooner."""
ROLLING_UP = 1
"""The most time that is then spent on the ledger's sums and old rows."""
STUCK = 300
"""With no cycle for this long, the factory is not healthy."""
TASKS_NAMED = 500
"""The most tasks whose commands are looked up for one question."""
GARBAGE = 200_000
"""New objects between garbage collections. With Python's 700, they take a third of a big cycle."""
NUDGE_GAP = 1.5
"""The least time between two requests for a negotiation, unless a pilot has just joined."""
UNMATCHED = 10
"""How long jobs may wait beside a pilot with room before the schedd is made to look again."""

# ---- Sites

BACK_OFF = 2
"""The pause after a site's first failure. It doubles with each further one."""
MAX_BACK_OFF = 600
"""The longest pause, so that a site that works again is used again this soon."""
SUBMIT_GRACE = 5
"""A submission that failed may still show up in the site's queue for this long."""
LEAVE_GRACE = 20
"""A pilot that is leaving is cancelled if the site still holds it after this long."""
EARLY_CALLS = 10
"""The most calls in a row that a site gets before `poll_every` is over. They follow one event."""
TEND = 5
"""How often a site's credentials are looked at."""
STOP_PATIENCE = 15
"""A factory that stops waits this long for calls to sites that are under way."""
PROBE_PATIENCE = 300
"""The time that a probe has from its pilot's joining to its job's end."""
AVOID_NODE = 600
"""While a whole site fails, its trial pilots avoid the nodes that failed this recently."""

# ---- Pilots

SHORTEST_PILOT = 600
"""No pilot is sent when less than this is left before a downtime."""
THREADS_PER_CORE = 2
"""Batch systems count threads as cores, and round a request up to a whole core's."""
MIN_LINGER = 30
"""The least that an idle pilot stays. Sites dislike churn, however quickly they start pilots."""
MAX_LINGER = 1200
"""The most that an idle pilot stays. Sites dislike idle cores, however slowly they start pilots."""
MATCH_PATIENCE = 300
"""An idle pilot stays this long for a job that should fit it but does not come."""
STRAY = 30
"""A pilot with no job in the queue is retired this long after it should have left, then stopped."""
JOIN_PATIENCE = 120
"""The time that a pilot has from its enrolment to showing up in the collector."""
READVERTISE = 3
"""While jobs wait for a pilot that the collector has lost, it is asked this often to advertise."""
ORPHAN_GRACE = 5
"""A job on a dead pilot may yet be writing its result for this long."""
TOKEN_SLACK = 1200
"""A pilot's token outlives its deadline by this, which covers its margin."""
PEEK_PATIENCE = 20
"""The time that a pilot has to answer a user's question about a job."""
PILOTS_PER_QUERY = 500
"""The most pilots whose tags one call to HTCondor names."""
ORDERS_HELD = 50
"""A pilot's request for orders is held open for this long, which any NAT remembers."""

# ---- Bad nodes
# The statistical test's own constants are beside it, in health/failure_statistics.py.

HEALTH_WATCH = 0.2
"""How often HTCondor's record of attempts is looked at."""
ATTEMPTS_RECALLED = 20_000
"""How many attempts are read back after a restart."""
BAN_GROWTH = 4
"""Each repeated ban lasts this many times as long as the one before."""
LONGEST_BAN = 86400
"""Repeated bans grow no longer than this."""
PROBATION = 3 * 86400
"""For this long after a ban ends, less evidence brings it back, and for longer."""
PILOTS_KILLED = 3
"""A node is to blame once it has killed this many pilots in a row. One or two may be a reboot."""
NODES_FAILING = 3
"""The site is to blame once this many nodes have failed with no pilot joining in between."""
PARKING = 600
"""The longest that a pilot keeps a banned node occupied."""
RERUN_PATIENCE = 120
"""How long a job that failed waits for another place."""
BARRING_GAP = 5
"""The least time between two lists of ended pilots. Each has the schedd reread its settings."""

# ---- Where pilots go

PROMPT = 20
"""Waits up to this long are all as good as none."""
ALIKE = 1.5
"""Longer waits are as good as each other within this factor."""
HEDGE = 2
"""A queued pilot is relied on unless a new one elsewhere would start this many times sooner."""
EXPLORE_AFTER = 4
"""Pilots that a VO is sent in one cycle before one may be risked on a site with a poor record."""
WAVES = 5
"""Pilots are large enough for all waiting jobs to start in this many rounds of a limited queue."""

# ---- Shares

MOST_HALVINGS = 2
"""Past usage lowers a weight to a quarter at most, which is half of what a fair user keeps."""
WHOLE_PILOT = 0.75
"""An account that lacks this part of a pilot, or of a core, counts as lacking a whole one."""
SHORTEST_TURN = 60
"""The least that a VO's turn with a pilot lasts on average, since sites dislike churn."""
CHANGEOVERS_PER_TURN = 12
"""A turn lasts this many changeovers, so that changing between VOs costs a twelfth at most."""
UNFILLED = 0.03
"""The part of a site's cores that small pilots may leave unused where max_pilots is the limit."""
DRAIN_RECALLED = 0.8
"""How much of what earlier retirements cost still counts at the next."""
RECLAIMED_PER_CYCLE = 500
"""Once a plan dismisses this many pilots, further sites wait for the next cycle."""
USAGE_SAVED = 30
"""How often usage is saved, and so the most of it that a crash loses."""
DRIFT_TIME = 60
"""An account that has none of its due gains a doubling of its weight in this long."""
MOST_DRIFT = 0.4
"""The most doublings that drift gives or takes. More would swing cores to and fro."""
URGENT_AFTER = 40
"""If an account is short for this long with no break, cores are coming free one at a time."""
URGENCY_TIME = 5
"""From then on, the account gains a further doubling in this long."""
MOST_URGENCY = 12
"""The most doublings that urgency gives: enough to pass a user with thousands of cores."""
FACTORS_PER_CYCLE = 12
"""The most priority factors that one cycle sets, since each is a call to the negotiator."""
FACTOR_NOISE = 0.04
"""A smaller change of a priority factor is not worth that call."""

# ---- Data

LEASE = 60
"""A pilot's turn at a source ends after this, unless it says that it is still reading."""
STAGING_TRIES = 4
"""How often a part whose files seem to be there is tried, before it stays held."""
PARTS_AIMED = 500
"""The most parts of one task that are directed to a new place in one cycle."""
STAGINGS_BEFORE_AHEAD = 3
"""A task's parts are staged ahead once this many have gone into one cache, and none elsewhere."""
STAGINGS_RECALLED = 20
"""For how many of a task's latest stagings the cache is remembered."""

# ---- Run times

SIBLINGS = 3
"""Jobs of a task that must have succeeded before they tell anything of the rest."""
ESTIMATE_MARGIN = 1.25
"""An estimate is the longest of their run times, multiplied by this."""
SHORTENED = 0.9
"""The part of the longest pilot's life that a mere estimate may ask for."""

# ---- What the factory believes of a site

UNKNOWN_DELAY = 15
"""The wait that is expected at a new site. It is hopeful, so that the site is tried."""
STARTS_RECALLED = 20
"""The expected wait follows about this many of the latest starts."""
STALL_AFTER = 15
"""A queue stands still if nothing has started for this long, plus `STALL_FACTOR` usual waits."""
STALL_FACTOR = 3
"""How many usual waits are added to `STALL_AFTER`."""
STALLS_TO_SHRINK = 3
"""A site has shrunk once its queued pilots have together waited this many times that sum."""
SHORTFALLS = 3
"""When this many pilots in a row got less than they asked for, that is what the site gives."""
MEMORY = 3600
"""How long what pilots told is believed. After it, one may also look for new kinds of node."""
NODES_KNOWN = 100
"""This many of a site's latest nodes stand for all of them."""


def lead(vos: int, changeover: float) -> float:
    """How many seconds of its due a VO must be behind another to take a pilot from it.

    It is half a round of turns.
    """
    return vos * max(SHORTEST_TURN, CHANGEOVERS_PER_TURN * changeover) / 2


def margin(life: float) -> float:
    """The end of a pilot's life, in which it stops its jobs and cleans up before it is killed."""
    return min(max(life / 10, 8), 300)


def start_up(life: float) -> float:
    """The beginning of a pilot's life, before a job can start."""
    return min(max(life / 20, 4), 120)
