"""The dashboard in a real browser."""

from selenium.webdriver import ActionChains, Keys

from support import until
from support.browser import chromium, resize
from support.lab import site


def test_a_task_is_submitted_watched_and_fetched_and_its_node_is_banned(lab):
    lab.up(site(nodes=["wn1"]))
    (program := lab.work / "greet.sh").write_text(
        f'#!/bin/sh\necho "<b>hello $1</b>"\n{lab.gated_script()}\n'
    )
    with chromium(lab.root / "downloads") as browser:

        def text():
            return browser.execute_script("return document.body.innerText")

        def click(selector):
            """In one step, since the page may renew that part at any time."""
            until(
                lambda: browser.execute_script(
                    "e = document.querySelector(arguments[0]); e?.click(); return !!e", selector
                )
            )

        browser.get(lab.web())
        base = browser.current_url
        assert ("The pool is well" in text(), "token" in base) == (True, False)
        ActionChains(browser).send_keys(Keys.TAB * 7, Keys.ENTER).perform()
        until(lambda: browser.title.startswith("New task"))
        browser.find_element("name", "upload").send_keys(str(program))
        browser.find_element("name", "items").send_keys("world")
        browser.find_element("name", "command").send_keys("./greet.sh", Keys.ENTER)
        until(lambda: "1 running" in text())
        click('a[href$="/jobs/1.0"]')
        until(lambda: "<b>hello world</b>" in text())

        browser.get(f"{base}tasks/1")
        browser.execute_script("window.stayed = true")
        lab.release()
        until(lambda: "1 succeeded" in text())
        assert browser.execute_script("return window.stayed")
        click('a[href$="/files/task-1/0.out"]')
        output = lab.root / "downloads/0.out"
        until(lambda: output.exists() and output.read_text() == "<b>hello world</b>\n")

        browser.get(f"{base}nodes")
        click('button[aria-label="Ban: wn1 at here"]')
        until(lambda: "For everybody, until it is lifted" in text())
        assert list(lab.bans()) == ["wn1"]
        click('button[aria-label="Unban: wn1 at here"]:enabled')
        until(lambda: not lab.bans() and "until it is lifted" not in text())

        backgrounds = set()
        for dark in (False, True):
            resize(browser, 360, dark=dark)
            for path in ("", "tasks", "tasks/1", "jobs/1.0", "sites", "nodes", "shares", "new"):
                browser.get(base + path)
                assert (
                    browser.execute_script("return document.documentElement.scrollWidth") <= 360
                ), path
            backgrounds.add(
                browser.find_element("tag name", "body").value_of_css_property("background-color")
            )
        assert (len(backgrounds), browser.get_log("browser")) == (2, [])
