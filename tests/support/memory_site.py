"""A site that exists only in memory, for tests of the factory that start no pilot."""

from collections import defaultdict

from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.sites.adapter import Adapter, Condition, Place, Seen
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import Site


class MemoryAdapter(Adapter):
    """A test sets what the site lists, and which of its verbs fail."""

    def __init__(self):
        super().__init__(Place(Site(kind="memory"), home=None, folder=None, prefix="pool-"))
        self.listing = {}
        self.outputs = {}
        self.errors = {}
        """By verb, the words with which it fails. A submission fails after the site has taken it."""
        self.submitted = []
        self.cancelled = []
        self.listings = 0

    def show(self, tag, condition, words=""):
        self.listing[tag] = Seen(f"id of {tag}", condition, words)

    def tend(self):
        self._fail_if_told("tend")
        return ""

    def submit(self, requests):
        for request in requests:
            tag = request.pilot.tag
            self.submitted.append(tag)
            self.show(tag, Condition.QUEUED)
            self._fail_if_told("submit")
            yield tag, self.listing[tag].site_id

    def list(self, pilots):
        self.listings += 1
        self._fail_if_told("list")
        return dict(self.listing)

    def cancel(self, pilots):
        self.cancelled += [pilot.tag for pilot in pilots]

    def collect(self, pilots, outputs):
        return {tag: text for tag, text in self.outputs.items() if tag in outputs}

    def _fail_if_told(self, verb):
        if verb in self.errors:
            raise GlidepoolError(self.errors[verb])


class MemorySites:
    """What other parts ask of the site threads. All VOs at a site share one identity."""

    def __init__(self):
        self.adapter = MemoryAdapter()
        self.nodes = None
        self._backoffs = defaultdict(SiteBackoff)

    def of(self, pilot):
        return _Thread(self.adapter, self.backoff(pilot.site, pilot.vo))

    def backoff(self, site, vo):
        return self._backoffs[site]

    def known_nodes(self, site):
        return self.nodes

    def chooses_nodes(self, site):
        return self.adapter.excludes_nodes

    def secrets(self):
        return []


class _Thread:
    """The parts of a site's thread that others read."""

    def __init__(self, adapter, backoff):
        self.adapter = adapter
        self.backoff = backoff
