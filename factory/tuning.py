"""The factory's constants, each with its reason. Times are in seconds."""

# ---- The cycle
WATCH = 0.1  # how often the queue's and the settings' files are looked at; a look is one stat
REST = 30  # the longest time between two cycles, when nothing happens
MIN_GAP = 0.3  # the shortest, so that a burst of events is one cycle
BUSY_GAP = (
    2  # the shortest while only the queue changes, as it does all the time when jobs are short
)
QUICK_CYCLE = 0.3  # a longer one,
LARGE_POOL = 5000  # with more jobs than this and each pilot counted as ten, means a large pool,
DUTY = 0.2  # whose cycles take at most this share of the time
FRESHNESS = 5  # a question to a small pool waits this long at most for a fresh look at the queue
BOOKING = 60  # between two entries of ended jobs in the books, unless somebody asks for them
ROLLING_UP = 1  # the most that one of those spends on the ledger's sums and old rows
STUCK = 300  # with no cycle for this long, the factory is not healthy
TASKS_NAMED = 500  # whose commands are looked up for one question
GARBAGE = 200_000  # new objects between collections; with Python's 700 a large cycle spends a third of its time on them
NUDGE_GAP = 1.5  # between requests for a negotiation, unless a pilot has just joined
UNMATCHED = (
    10  # for which jobs may wait beside a pilot with room, before the schedd is made to look again
)

# ---- Sites
BACK_OFF = 2  # after a site's first failure; it doubles with each further one
MAX_BACK_OFF = 600  # a site that works again is used again this soon
SUBMIT_GRACE = 5  # a submission that failed may still show up in the site's queue for this long
LEAVE_GRACE = 20  # a pilot that is leaving is cancelled if the site still holds it after this
TEND = 5  # between two looks at a site's credentials
STOP_PATIENCE = 15  # a factory that stops waits this long for calls to sites that are under way
PROBE_PATIENCE = 300  # from a probe's pilot joining to its job's end
AVOID_NODE = (
    600  # while a whole site fails, its trial pilots avoid the nodes that failed this recently
)

# ---- Pilots
SHORTEST_PILOT = 600  # none is sent when less than this is left before a downtime
MIN_LINGER = 30  # sites dislike churn, however quickly they start pilots
MAX_LINGER = 1200  # and they dislike idle cores, however slowly
MATCH_PATIENCE = 300  # an idle pilot stays this long for a job that should fit it but does not come
STRAY = 30  # a pilot with no job in the queue is retired this long after it should have left, and then stopped
JOIN_PATIENCE = 120  # from enrolment to the collector
READVERTISE = 3  # while jobs wait for a pilot that the collector has lost, it is asked this often to advertise
ORPHAN_GRACE = 5  # a job on a dead pilot may yet be writing its result for this long
TOKEN_SLACK = 1200  # a pilot's token outlives its deadline by this, which covers its margin
PEEK_PATIENCE = 20  # for a pilot to answer a user's question about a job
PILOTS_PER_QUERY = 500  # whose tags one call to HTCondor names
ORDERS_HELD = 50  # a pilot's question is held open for this long, which any NAT remembers

# ---- Bad nodes. The statistical test's own constants are beside it, in health/failure_statistics.py.
HEALTH_WATCH = 0.2  # how often HTCondor's record of attempts is looked at
ATTEMPTS_RECALLED = 20_000  # after a restart
BAN_GROWTH = 4
LONGEST_BAN = 86400
PROBATION = 3 * 86400  # after a ban ends, less evidence brings it back, and for longer
PILOTS_KILLED = 3  # in a row; one or two may be a reboot
NODES_FAILING = 3  # with no pilot joining in between: then it is the site
PARKING = 600  # the longest that a pilot keeps a banned node occupied
RERUN_PATIENCE = 120  # how long a job that failed waits for another place
BARRING_GAP = 5  # between two lists of ended pilots, each of which has the schedd read its configuration again

# ---- Where pilots go
PROMPT = 20  # waits up to this long are all as good as none
ALIKE = 1.5  # and longer ones are as good as each other within this factor
HEDGE = (
    2  # a queued pilot is relied on unless a new one elsewhere would start this many times sooner
)
EXPLORE_AFTER = (
    4  # pilots that a VO is sent in one cycle before one may be risked on a site with a poor record
)
WAVES = 5  # pilots are large enough for all waiting jobs to start after this many rounds through a limited queue

# ---- Shares
MOST_HALVINGS = 2  # past usage lowers a weight to a quarter at most, which is half of what a fair user is left with
WHOLE_PILOT = 0.75  # of a pilot or a core: an account that lacks this much lacks a whole one
SHORTEST_TURN = 60  # on average; sites dislike churn
CHANGEOVERS_PER_TURN = (
    12  # so that changing from one VO's pilot to another's costs a twelfth at most
)
UNFILLED = (
    0.03  # of a site's cores, which small pilots may leave unused where max_pilots is the limit
)
DRAIN_RECALLED = 0.8  # how much of what earlier retirements cost still counts at the next
RECLAIMED_PER_CYCLE = 500  # pilots; further sites wait for the next cycle
USAGE_SAVED = 30  # how often; a crash loses no more
DRIFT_TIME = 60  # an account with none of its due gains a doubling of its weight in this long,
MOST_DRIFT = 0.4  # up to this many; more would swing cores to and fro
URGENT_AFTER = 40  # if it lasts this long with no break, cores are coming free one at a time,
URGENCY_TIME = 5  # and it gains a doubling in each of these,
MOST_URGENCY = 12  # until it is ahead of a user with thousands of cores
FACTORS_PER_CYCLE = 12  # each is a call to the negotiator,
FACTOR_NOISE = 0.04  # which a smaller change is not worth

# ---- Data
LEASE = 60  # a pilot's turn at a source ends after this, unless it says that it is still reading
STAGING_TRIES = 4  # of a part whose files seem to be there, before it stays held
PARTS_AIMED = 500  # anew in one cycle, of one task
STAGINGS_BEFORE_AHEAD = 3  # of one task into one cache, and none into another
STAGINGS_RECALLED = 20

# ---- Run times
SIBLINGS = 3  # jobs of a task that must have succeeded before they tell anything of the rest
ESTIMATE_MARGIN = 1.25  # on the longest of them
SHORTENED = 0.9  # of the longest pilot: the most that a mere estimate may ask for

# ---- What the factory believes of a site
UNKNOWN_DELAY = 15  # hopeful, so that a new site is tried
STARTS_RECALLED = 20
STALL_AFTER = 15  # a queue stands still if nothing has started for this long,
STALL_FACTOR = 3  # plus this many times the usual wait
STALLS_TO_SHRINK = (
    3  # a site has shrunk once its queued pilots have together waited so many times as long
)
SHORTFALLS = (
    3  # when this many pilots running got less than they asked for, that is what the site gives
)
MEMORY = 3600  # and that is believed for this long; after it, one pilot may also look for new kinds of node
NODES_KNOWN = 100  # the latest nodes of a site stand for all of them


def lead(vos: int, changeover: float) -> float:
    """How many seconds of its due a VO must be behind another to take a pilot from it. It is half a round of turns."""
    return vos * max(SHORTEST_TURN, CHANGEOVERS_PER_TURN * changeover) / 2


def margin(life: float) -> float:
    """The end of a pilot's life, in which it stops its jobs and cleans up before the site kills it."""
    return min(max(life / 10, 8), 300)


def start_up(life: float) -> float:
    """The beginning of a pilot's life, before a job can start."""
    return min(max(life / 20, 4), 120)
