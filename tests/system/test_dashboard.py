"""The dashboard, over HTTP, against a live pool. tests/services/test_browser.py has it in a browser."""

import csv
import html
import http.client
import io
import re
import time
import zipfile
from urllib.parse import urlsplit

import requests

from support import until
from support.lab import check, shared_pool, site

MARKUP = "<img src=x onerror=alert(1)>"


class Visitor(requests.Session):
    def __init__(self, link):
        super().__init__()
        self.trust_env = False
        self.base, self.origin = super().get(link).url.rstrip("/"), link.partition("/?")[0]

    def get(self, path, status=200):
        answer = super().get(self.base + path)
        assert answer.status_code == status, answer.text
        return answer

    def fill(self, path, files=(), status=200, **fields):
        uploads = [("upload", pair) for pair in files]
        answer = self.post(self.base + path, fields, files=uploads, headers={"Origin": self.origin})
        assert answer.status_code == status, answer.text
        return html.unescape(answer.text)

    def results(self, task):
        with zipfile.ZipFile(io.BytesIO(self.get(f"/tasks/{task}/results.zip").content)) as archive:
            return {name: archive.read(name).decode() for name in archive.namelist()}


@shared_pool(site())
def test_the_form_takes_commands_submit_files_and_datasets(lab):
    one, two, three, four, five = lab.next_tasks(5)
    (lab.work / "in").mkdir()
    for name in "abc":
        (lab.work / "in" / name).write_text(name)
    lab.pool.data.add("letters", "in")
    web = Visitor(lab.web())
    web.fill(
        "/new",
        [("my tool.sh", "#!/bin/sh\necho $1 > made-$1")],
        command="'./my tool.sh'",
        items="1-2",
    )
    web.fill("/new", command="echo {} | tr a-z A-Z", items="x; echo no\r\n$(id)\r\n")
    web.fill(
        "/new",
        [("é", "sent")],
        submit_file="executable = /bin/cat\r\ninput = é\r\noutput = o\r\nqueue\r\n",
    )
    web.fill("/new", command="cat", dataset="letters", files_per_job="2", merge="cat")
    web.fill(
        "/new",
        [("job.sub", "executable = /bin/cat\nqueue\n")],
        dataset="letters",
        merge="cat",
        memory="200 MB",
    )
    assert lab.pool.wait(one, two, three, four, five, timeout=150).ok
    assert {name: text for name, text in web.results(one).items() if text} == {
        f"task-{one}/0/made-1": "1\n",
        f"task-{one}/1/made-2": "2\n",
    }
    assert [web.get(f"/jobs/{two}.{number}/output").text for number in (0, 1)] == [
        "X; ECHO NO\n",
        "$(ID)\n",
    ]
    assert web.results(three) == {"o": "sent"}
    assert [web.get(f"/tasks/{task}/files/merged.out").text for task in (four, five)] == [
        "abc",
        "abc",
    ]

    folders = set((lab.root / "web").glob("*/.folders/*"))
    for words, fields in {
        "type a command": {},
        "not both": {"command": "true", "submit_file": "queue"},
        "memory: '2' is not a size": {"command": "true", "memory": "2"},
        "could never run": {"command": "true", "cores": "64"},
        "need a dataset": {"command": "true", "files_per_job": "2"},
        "there are no items": {"command": "echo {}"},
        "where the files go": {"command": "cat | wc -c", "dataset": "letters"},
        "no closing quotation": {"command": "echo 'a"},
    }.items():
        page = web.fill("/new", status=400, **fields)
        assert words in page
        assert all(typed in page for typed in fields.values())
    assert "Unix line ends" in web.fill(
        "/new", [("a.sh", "#!/bin/sh\r\n")], status=400, command="./a.sh"
    )
    assert (lab.pool.queue(), set((lab.root / "web").glob("*/.folders/*"))) == ([], folders)


@shared_pool(site())
def test_an_item_from_the_form_is_text_wherever_it_stands(lab):
    one, two = lab.next_tasks(2)
    web = Visitor(lab.web())
    web.fill(
        "/new", [("t.cfg", "seed SEED")], command="sed 's/SEED/{}/' t.cfg > run_{}.cfg", items="1-3"
    )
    web.fill("/new", command="echo 5 | awk '{print $1 * {}}'; echo $(( {} * 2 ))", items="3")
    assert "whole numbers" in web.fill(
        "/new", status=400, command="echo $(( {} * 2 ))", items="$(id)"
    )
    assert lab.pool.wait(one, two, timeout=120).ok
    made = {name: text for name, text in web.results(one).items() if text}
    assert made == {
        f"task-{one}/{number - 1}/run_{number}.cfg": f"seed {number}" for number in (1, 2, 3)
    }
    assert web.get(f"/jobs/{two}.0/output").text == "15\n6\n"


@shared_pool(site())
def test_a_jobs_page_and_zip_never_show_a_later_tasks_output_as_its_own(lab):
    one, two = lab.next_tasks(2)
    web = Visitor(lab.web())
    for word in ("older", "newer"):
        assert lab.pool.wait(
            lab.submit(f"echo {word}", more="output = out.$(Process)"), timeout=90
        ).ok
    page = web.get(f"/jobs/{one}.0").text
    assert ("newer" in page, f"out.0 has been replaced since {one}.0 wrote it" in page) == (
        False,
        True,
    )
    assert "has been replaced" in web.results(one)[f"{one}.0.out.replaced.txt"]
    assert web.results(two)[f"{two}.0.out"] == "newer\n"


def test_a_task_is_explained_followed_retried_and_removed(lab):
    lab.up(site())
    web = Visitor(lab.web())
    task = lab.submit(
        f"[ -e {lab.public}/mended ] || {{ echo no luck >&2; exit 3; }}; echo alive; {lab.gated_script()}"
    )
    lab.pool.wait(task, timeout=90)
    assert re.search("(?s)exit code 3.*no luck.*Failures by cause", web.get(f"/tasks/{task}").text)
    assert "not a size" in web.fill(f"/change/{task}/retry", status=400, memory="lots")
    lab.release("mended")
    lab.tools.run(
        "condor_qedit", str(task), "EnteredCurrentStatus", str(int(time.time()) - 3600)
    )  # it failed long ago
    assert "1 failed" not in web.fill(f"/change/{task}/retry", memory="300 MB")
    until(lambda: "<pre>alive" in web.get(f"/jobs/{task}.0").text)
    assert "1 running" in web.get("/tasks").text
    assert all(
        "<path" in web.get(f"/?period={period}").text for period in ("1h", "24h", "7d", "30d")
    )
    web.fill(f"/change/{task}/remove")
    until(lambda: "1 removed" in web.get(f"/tasks/{task}").text)
    lab.stop_factory()
    assert all(
        "glidepool up" in web.get(path, status=503).text
        for path in ("/", "/tasks", f"/tasks/{task}")
    )


def test_it_serves_a_pool_on_another_machine(lab, monkeypatch):
    lab.up(site())
    (lab.root / "token").write_text(lab.cli("token").stdout)
    monkeypatch.setenv("GLIDEPOOL_HOME", str(lab.root / "laptop"))
    lab.cli("login", lab.root / "token")
    web = Visitor(lab.web())
    web.fill("/new", [("in", "from afar")], command="cat in")
    assert lab.pool.wait(1, timeout=120).ok
    until(lambda: "task-1/0.out" in web.get("/tasks/1").text)
    assert (
        web.get("/tasks/1/files/task-1/0.out").text
        == web.get("/jobs/1.0/output").text
        == "from afar"
    )
    assert "The pool is well" in web.get("/").text


def test_the_nodes_page_lifts_just_the_ban_that_it_shows(lab):
    lab.up(site())
    web = Visitor(lab.web())
    for name in ("n1", "n*"):
        web.fill("/nodes/ban", name=name)
    assert "banned by the pattern" in lab.cli("node", "unban", "n1", status=1).stderr
    web.fill("/nodes/unban", name="n*", site="*")
    assert list(lab.bans()) == ["n1"]


def test_names_stay_text_in_every_page_and_export(lab):
    """Sites and nodes can have few letters, so theirs is refused or cleaned at the door."""
    lab.up(
        site(kind="gated", cores=1), check(MARKUP, f"echo '{MARKUP}'; test $GLIDEPOOL_NODE = fine")
    )
    (lab.root / "bad.toml").write_text(site(f'"{MARKUP}"'))
    assert "is not a name" in lab.cli("check", lab.root / "bad.toml", status=1).stderr
    web = Visitor(lab.web())
    script = f"echo '{MARKUP}'; echo '{MARKUP}' >&2; touch '{MARKUP}'; exit 1"
    web.fill(
        "/new",
        [("=cmd", "#!/bin/sh")],
        submit_file=f"executable = =cmd\narguments = \"'{MARKUP}'\"\nhold = true\nqueue",
    )
    once = "executable = fails\noutput = o\nerror = e\n+GlidepoolRerun = false\nqueue"
    web.fill("/new", [("fails", f"#!/bin/sh\n{script}")], submit_file=once)
    lab.pool.remove(1)
    until(lambda: lab.pool.history(1))
    for node in (f"={MARKUP}", "fine"):
        (launcher,) = until(
            lambda: [q for q in lab.queued_at() if not q.with_suffix(".out").exists()][:1]
        )
        lab.launch(launcher, env={"GLIDEPOOL_NODE": node})
        until(lab.bans)
    lab.pool.wait(2, timeout=90)
    lab.pool.pause_site("here", MARKUP)
    web.fill("/nodes/ban", name="other", reason=MARKUP)
    lab.cycles(1)
    for path in (
        "/",
        "/sites",
        "/nodes",
        f"/nodes?find={MARKUP}",
        "/tasks",
        "/tasks/1",
        "/tasks/2",
        "/jobs/2.0",
    ):
        page = web.get(path).text
        assert ("<img" in page, "&lt;img" in page) == (False, True), path
    assert (
        "<img" not in web.get(f"/tasks/2?skip={MARKUP}", status=400).text + web.get("/shares").text
    )
    assert "__img_src_x" in web.get("/nodes").text
    download = web.get(f"/tasks/2/files/{MARKUP}").headers
    assert (download["Content-Type"], download["Content-Disposition"][:10]) == (
        "application/octet-stream",
        "attachment",
    )
    (row,) = csv.DictReader(io.StringIO(web.get("/tasks/1/attempts.csv").text))
    assert row["command"].startswith("'=cmd")
    assert {row["site"] for row in csv.DictReader(io.StringIO(web.get("/report.csv").text))} == {
        "here"
    }


def test_nothing_without_the_token_or_from_elsewhere_and_no_file_but_the_tasks(lab):
    lab.up(site())
    link = lab.web()
    web, stranger = Visitor(link), requests.Session()
    stranger.trust_env = False
    assert urlsplit(link).hostname == "127.0.0.1"
    for url in (
        web.origin,
        f"{web.origin}/?token=wrong",
        f"{web.base}/tasks",
        f"{web.base}/static/style.css",
    ):
        assert stranger.get(url).status_code == 403
    for path, fields in (("/new", {"command": "true"}), ("/nodes/ban", {"name": "*"})):
        assert (
            stranger.post(web.base + path, fields, headers={"Origin": web.origin}).status_code
            == 403
        )
        for origin in (None, "null", "http://127.0.0.1:1", "https://example.org"):
            assert web.post(web.base + path, fields, headers={"Origin": origin}).status_code == 403
    web.get("/nodes/ban?name=x", status=405)
    assert (lab.pool.queue(), lab.pool.past().tasks, lab.bans()) == ([], [], {})

    (secret := lab.root / "secret").write_text("secret")
    web.fill("/new", command="echo mine")
    web.fill("/new", submit_file=f"executable = /bin/true\noutput = {secret}\nhold = true\nqueue")
    lab.pool.remove(2)
    lab.pool.wait(1, 2, timeout=90)
    (folder,) = (lab.root / "web").glob("*/1")
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to(lab.root)
    line = http.client.HTTPConnection(urlsplit(link).netloc)  # requests would tidy these paths
    for name in (
        "link",
        "up/secret",
        "../../../../secret",
        "%2e%2e/" * 4 + "secret",
        secret,
        "../../2/typed.sub",
        "%00",
    ):
        cookie = {"Cookie": f"glidepool={link.partition('=')[2]}"}
        line.request("GET", f"{urlsplit(web.base).path}/tasks/1/files/{name}", headers=cookie)
        with line.getresponse() as answer:
            assert (answer.status in (400, 404), answer.read() == b"secret") == (True, False), name
    line.close()
    assert web.results(1) == {"task-1/0.out": "mine\n", "task-1/0.err": ""}
    web.get("/jobs/2.0/output", status=400)
    assert "no task or job 9.0" in web.get("/jobs/9.0", status=404).text
    assert "no task or job 9" in web.get("/tasks/9", status=404).text
    assert ">secret<" not in web.get("/jobs/2.0").text
