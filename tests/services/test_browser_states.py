"""Old, unknown and bad states, as a real browser shows them."""

import time
from contextlib import closing
from sqlite3 import connect

import psutil
import pytest
from selenium.webdriver import ActionChains

from glidepool.pool.condor import daemons

from support import until
from support.browser import chromium, resize
from support.lab import check, site


class Page:
    def __init__(self, browser, base):
        self.browser, self.base = browser, base

    def open(self, path=""):
        self.browser.get(self.base + path)
        return self.text()

    def text(self, selector="body"):
        return self.script(
            f"return [...document.querySelectorAll('{selector}')].map(e => e.innerText).join(' ')"
        )

    def headline(self):
        return self.script(
            "return [...document.querySelectorAll('h1')].find(e => e.offsetParent).innerText"
        )

    def script(self, text):
        return self.browser.execute_script(text)

    def button(self, label):
        return self.browser.find_element("css selector", f'button[aria-label="{label}"]')


@pytest.fixture
def visit(lab):
    with chromium(lab.root / "downloads") as browser:

        def visit():
            browser.get(lab.web())
            return Page(browser, browser.current_url)

        yield visit


IN_VIEW = "const box = document.getElementById('stale').getBoundingClientRect(); return box.top >= 0 && box.height > 0"


def test_old_figures_are_dimmed_and_dated_within_ten_seconds(lab, visit):
    lab.up(site())
    page, factory = visit(), psutil.Process(lab.pool.status()["pid"])
    assert page.headline() == "The pool is well"
    resize(page.browser, 400, 300)
    page.script("scrollTo(0, 9999)")
    factory.suspend()
    try:
        until(lambda: page.headline() == "The pool's state is unknown", 10)
        assert ("This page is out of date, as of" in page.text("#stale"), page.script(IN_VIEW)) == (
            True,
            True,
        )
        assert (
            page.script("return getComputedStyle(document.getElementById('health')).opacity")
            == "0.45"
        )
    finally:
        factory.resume()
    until(lambda: page.headline() == "The pool is well" and not page.text(".old"))

    page.script("getSelection().selectAllChildren(document.querySelector('.figures dd'))")
    lab.submit(more="hold = true")
    until(lambda: page.headline() == "1 thing needs attention", 10)
    until(lambda: "What is dimmed is as of" in page.text("#stale"), 10)
    assert "jobs running" in page.text("#health.old")

    lab.stop_factory()
    until(
        lambda: (
            page.headline() == "The pool's state is unknown"
            and "glidepool up" in page.text("#stale")
        ),
        10,
    )


def test_counts_and_charts_show_the_unknown_as_unknown(lab, visit):
    lab.up(site())
    lab.submit(lab.gated_script(), 5)
    lab.started(4)
    until(lambda: lab.rows("load", site="here"))
    lab.stop_factory()
    with (
        closing(connect(lab.home.ledger)) as ledger,
        ledger,
    ):  # as if it had then been down for ten minutes
        ledger.execute("update load set start = start - 600 where step = 60")
    lab.up()
    page = visit()
    assert "not known" in page.text(".legend")
    assert (
        page.script("return document.querySelectorAll('.chart:first-of-type rect.gap').length") >= 8
    )

    master = daemons.master(lab.home)
    master.suspend()
    try:
        lab.daemon("schedd").kill()
        until(lambda: page.text(".figures dd").startswith("unknown unknown unknown"))
        assert ("everybody unknown" in page.text(".legend"), "No job runs" in page.text()) == (
            True,
            False,
        )
        assert "unknown" in page.open("shares")
        assert "the queue is unknown" in page.open("tasks")
    finally:
        master.resume()


def test_a_download_that_failed_is_tried_again_once(lab, visit):
    lab.up(site())
    page = visit()
    lab.stop_factory()
    assert "This page tries again by itself" in page.open("report.csv")
    lab.up()
    until(lambda: list((lab.root / "downloads").glob("report*.csv")))
    waited_from = time.monotonic()
    until(lambda: time.monotonic() - waited_from > 10)  # three times the pause between tries
    assert (
        len(list((lab.root / "downloads").glob("report*"))),
        "It works again" in page.text(),
    ) == (1, True)


def test_a_double_click_bans_one_node_and_one_unban_lifts_all_that_its_row_shows(lab, visit):
    lab.up(site(cores=1, nodes=["a1", "a2", "a3"]))
    lab.submit(lab.gated_script(), 3)
    lab.started(3)
    page = visit()
    page.open("nodes")
    ActionChains(page.browser).click(page.button("Ban: a3 at here")).perform()
    until(lambda: page.text("#done") == "Banned here/a3.")
    page.script(
        "dispatchEvent(new Event('pageshow')); document.querySelector('tbody tr:last-child button').click()"
    )
    lab.pool.ban("a3", reason="twice")
    until(lambda: "twice" in page.text())
    assert list(lab.bans()) == ["a3"]
    page.open("nodes")
    page.script("document.querySelector('[aria-label=\"Unban: a3 at here\"]').click()")
    until(lambda: page.text("#done") == "Lifted 2 bans on a3.")
    assert lab.bans() == {}

    for name, words in {
        "A1": "did you mean 'a1'",
        "here": "is a site",
        "z*": "No known node matches z*",
    }.items():
        page.open("nodes")
        page.browser.find_element("css selector", ".fields [name=name]").send_keys(f"{name}\n")
        until(lambda words=words: words in page.text())
    assert (
        "matches no known node" in page.text("tbody"),
        page.open().count("The pool is well"),
    ) == (True, 1)


def test_a_pool_or_site_that_can_run_nothing_says_so_and_a_failed_check_is_brief(lab, visit):
    lab.up("[pool]\n")
    page = visit()
    assert page.headline() == "No job can start"
    lab.up(site(nodes=["a"]))
    lab.pool.ban("a")
    assert ("here is banned" in page.open(), page.headline()) == (True, "No job can start")
    assert ("All its nodes are banned" in page.open("sites"), page.text(".badge")) == (
        True,
        "banned",
    )

    lab.up(site("lone", nodes=["only"]), check("disk", "seq 1001 1040; false"))
    lab.submit()
    until(lambda: "check 'disk' failed on only" in page.open("sites"))
    assert page.text(".badge") == "failing"
    page.open("nodes")
    rows = page.text("tbody")
    assert ("failing" in rows, "disk failed" in rows, "1040" in rows, "1030" in rows) == (
        True,
        True,
        True,
        False,
    )
    assert ("at here" in rows, "memory and GPUs count" in page.open("shares")) == (False, True)


def test_the_overview_names_a_vo_that_starves(lab, visit):
    lab.up(
        '[pool]\nstarved_after = "2 s"\n', site(cores=1, max_cores=1), "[vos.big]\n[vos.small]\n"
    )
    lab.submit(lab.gated_script(), 2, "accounting_group = big")
    lab.started()
    lab.submit(more="accounting_group = small")
    page = visit()
    until(lambda: "small has had jobs waiting and no core" in page.text("#health"))
    assert page.headline() == "1 thing needs attention"
