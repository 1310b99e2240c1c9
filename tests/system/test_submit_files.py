"""Submit files as people bring them from other pools. Each test is one habit."""

import datetime
import http.server
import json
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from glidepool.frontend.api import GlidepoolError

from support import until
from support.lab import shared_pool, site

ECHO = "executable = /bin/echo\n"


def submit(lab, text, *words, **options):
    (lab.work / "job.sub").write_bytes(text if isinstance(text, bytes) else text.encode())
    return lab.pool.submit("job.sub", *words, **options)


def ads(lab, task, *attributes):
    return lab.tools.run("condor_q", str(task.task), "-af", *attributes).stdout.strip().splitlines()


def refusal(lab, text):
    before = lab.pool.queue()
    with pytest.raises(GlidepoolError) as error:
        submit(lab, text)
    assert lab.pool.queue() == before
    return str(error.value)


VOS = (
    '[vos.cms]\naliases = ["MyLab_Smith"]\n[vos.ligo.groups.prod]\n[vos.mine]\nusers = ["alice"]\n'
)
GATED = [
    site(name, kind="gated", walltime="30 d", memory_per_core="4 GB") for name in ("cern", "desy")
]


@pytest.fixture(params=[pytest.param("shared", marks=shared_pool(*GATED, VOS))])
def idle(lab):
    """A pool whose sites start no pilot, so that jobs can be looked at."""
    return lab


MINE = ECHO + "accounting_group = mine\n"


def test_every_form_of_queue_and_several_in_one_file(idle):
    for name in ("1", "22", "x"):
        (idle.work / name).mkdir()
    (idle.work / "list é.txt").write_bytes("\ufeffone, día 1\r\ntwo, 2\r\n".encode())
    for text, words, queue, expected in (
        ("arguments = $(Process)\nQueue 3", (), None, ["0", "1", "2"]),
        ("arguments = $(a)-$(b)\nqueue a,b from list é.txt", (), None, ["one-día 1", "two-2"]),
        ("arguments = $(x)\nqueue x in (p, q)", (), None, ["p", "q"]),
        ("arguments = $(d)\nqueue d matching [0-9]*", (), None, ["1/", "22/"]),
        ("arguments = $(n)$(Process)", ("n=z",), "2", ["z0", "z1"]),
        ("arguments = a\nqueue 2\narguments = b\nqueue\n# the end", (), None, ["a", "a", "b"]),
    ):
        task = submit(idle, MINE + text, *words, queue=queue)
        assert (task.jobs, task.warnings, ads(idle, task, "Args")) == (len(expected), (), expected)
    assert "at most 1,000,000 jobs" in refusal(idle, MINE + "queue 1000001")
    with (idle.work / "huge").open("wb") as file:
        file.truncate(101 << 20)
    assert "larger than 100 MB" in refusal(idle, MINE + "queue from huge")


def test_every_spelling_of_a_run_time_gives_one(idle):
    for lines, seconds in {
        "+MaxRuntime = 60": 60,
        "+RequestRuntime = 61": 61,
        "+RequestWalltime = 62": 62,
        "+JOB_EXPECTED_MAX_LIFETIME = 100800.0": 100800,
        '+JobFlavour = "espresso"': 1200,
        "+JobFlavour = workday": 8 * 3600,
        '+JobDurationCategory = "Long"': 20 * 3600,
        '+GPUJobLength = "short"': 12 * 3600,
        '+JobFlavour = "tomorrow"\n+RequestRuntime = 99': 99,
    }.items():
        task = submit(idle, f"{MINE}{lines}\nqueue")
        assert (float(*ads(idle, task, "MaxRuntime")), task.kinds[0]["runtime"], task.warnings) == (
            seconds,
            seconds,
            (),
        )
    task = submit(idle, MINE + '+JobFlavour = "longluch"\nqueue')
    assert (ads(idle, task, "MaxRuntime"), "did you mean 'longlunch'" in task.warnings[0]) == (
        ["undefined"],
        True,
    )


def test_who_pays(idle):
    for lines, account in {
        "accounting_group = ligo.prod.o4.cbc.pe\naccounting_group_user = albert.einstein": "ligo prod albert.einstein",
        '+AccountingGroup = "group_cms.bob"': "cms  bob",
        '+ProjectName = "mylab_smith"\naccounting_group_user = carol': "cms  carol",
        '+ProjectName = "Elsewhere"\naccounting_group_user = alice': "mine  alice",
    }.items():
        task = submit(idle, f"{ECHO}{lines}\nqueue 2")
        assert ads(idle, task, "GlidepoolVO", "GlidepoolGroup", "GlidepoolUser") == [account] * 2
        assert task.kinds[0]["vo"] == account.split()[0]
    assert "There is no VO atlas" in refusal(
        idle, ECHO + '+AccountingGroup = "group_atlas.bob"\nqueue'
    )


def test_units_are_read_as_htcondor_reads_them(idle):
    for line, megabytes in {
        "request_memory = 2GB": 2048,
        "request_memory = 1 GB": 1024,
        "request_memory = 4G": 4096,
        "request_memory = 5000": 5120,
        "request_memory = 2048.0": 2048,
        "request_memory = 2097152.0KB": 2048,
        "+RequestMemory = 3072": 3072,
        "request_memory = ifThenElse(TARGET.Memory > 1000, 1024, 512)": 1024,
        "": 128,
    }.items():
        assert submit(idle, f"{MINE}{line}\nqueue", dry_run=True).kinds[0]["memory"] == megabytes
    said = refusal(idle, MINE + "queue\nrequest_memory = 2 TB\nqueue")
    assert "1 job could never run: needs 2 TB of memory, and no pilot has more than 8 GB" in said
    assert "--force" in said
    assert submit(idle, MINE + "request_memory = 2 TB\nqueue", force=True).task


def test_what_only_the_home_pool_has_is_told_at_once(idle):
    said = refusal(
        idle, MINE + "requirements = OpSysMajorVer == 9 && HasCHTCStaging =?= true\nqueue"
    )
    assert "no site publishes HasCHTCStaging" in said
    either = submit(idle, MINE + 'requirements = OSGVO_OS_STRING =?= "RHEL 9" || Arch != ""\nqueue')
    assert either.warnings == (
        "no site publishes OSGVO_OS_STRING, so it is undefined in the requirements",
    )
    assert (
        "a pilot is to find out"
        in submit(idle, MINE + 'requirements = OpSysAndVer == "AlmaLinux9"\nqueue').warnings[0]
    )
    assert "cannot run Docker" in refusal(
        idle,
        MINE + "universe = docker\ndocker_image = debian\ndocker_skip_image_arch_check=true\nqueue",
    )


def test_typing(idle):
    clean = MINE + "arguments = a b\nrequest_cpus = 2\nqueue\n"
    typed = f"\ufeff{MINE.upper().replace('/BIN/ECHO', '/bin/echo')}Arguments\t=\ta \\\nb\n"
    typed += "if true\n\tRequest_CPUs=2\nendif\nQUEUE\n"
    for text in (clean, typed.replace("\n", "\r\n")):
        task = submit(idle, text)
        assert (ads(idle, task, "Args", "RequestCpus", "GlidepoolVO"), task.warnings) == (
            ["a b 2 mine"],
            (),
        )
    warnings = submit(idle, MINE + "transfer_inptu_files = x\noutput = out.$(Proc)\nqueue").warnings
    assert ("transfer_inptu_files" in warnings[0], warnings[1][:36]) == (
        True,
        "line 4: nothing defines $(Proc), so ",
    )
    assert "line 3: request_memroy" in refusal(idle, MINE + "request_memroy = 2GB\nqueue")
    assert "line 3" in refusal(idle, MINE + "request cpus 2\nqueue")
    assert "UTF-8" in refusal(idle, clean.encode("utf-16"))
    (idle.work / "dos.sh").write_bytes(b"#!/bin/sh\r\necho\r\n")
    assert "dos2unix dos.sh" in refusal(idle, MINE + "executable = dos.sh\nqueue")


def test_a_dry_run_shows_jobs_sites_and_warnings_and_leaves_nothing(idle):
    (idle.work / "job.sub").write_text(
        MINE
        + 'arguments = $(Process)\ninitialdir = d$(Process)\n+DESIRED_Sites = "DESY,kit"\nqueue 9'
    )
    done = idle.cli("submit", "job.sub", "--dry-run")
    assert (
        "9 jobs would be" in done.stdout,
        "1: echo 1" in done.stdout,
        done.stdout.split()[-1],
    ) == (True, True, "desy")
    assert "there is no site 'kit'" in done.stderr
    assert (idle.pool.queue(), [path.name for path in idle.work.iterdir()]) == ([], ["job.sub"])


def test_jobs_that_are_made_late_get_pilots_as_far_as_they_could_run(lab):
    lab.up(site(kind="gated", cores=1, max_cores=50))
    task = submit(lab, ECHO + "max_idle = 2\nqueue 7")
    until(lambda: len(lab.queued_at()) == 7)
    assert (task.jobs, len(lab.pool.queue()), lab.pool.tasks().tasks[0].waiting) == (7, 2, 7)
    submit(lab, ECHO + "max_materialize = 3\nqueue 30")
    until(lambda: len(lab.queued_at()) == 10)
    lab.cycles()
    assert len(lab.rows()) == 10
    lab.stop_factory()
    assert [task.waiting for task in lab.pool.tasks().tasks] == [7, 30]


def test_jobs_that_are_yet_to_be_made_are_held_released_and_removed_with_their_task(lab):
    lab.up(site())
    task = lab.submit(f"{lab.gated_script()}; echo $1", 7, "max_materialize = 2")
    lab.started()
    everyone = [f"{task}.{number}" for number in range(7)]
    assert lab.pool.hold(task) == everyone
    until(lambda: [row.held for row in lab.pool.tasks().tasks] == [7])
    assert lab.pool.wait(task, timeout=60).counts == {"held": 7}
    assert f"{task}.6 is held: by glidepool hold." in lab.pool.why(f"{task}.6").reason
    # Those that are made can go ahead by themselves, and the rest are then not forgotten.
    lab.pool.release(*everyone[:2])
    assert {job.reason for job in lab.pool.queue()} == {""}
    lab.release()
    outcome = lab.pool.wait(task, timeout=120)
    assert (outcome.ok, outcome.counts) == (False, {"succeeded": 2, "held": 5})
    assert lab.pool.why(task).next == f"To let it run: glidepool release {task}"
    assert lab.pool.release(task) == everyone[2:]
    assert lab.outputs(task) == [str(number) for number in range(7)]

    # Held jobs that fill the limit keep the rest from being made.
    blocked = lab.submit(lab.gated_script("never"), 5, "max_materialize = 2")
    until(lambda: len(lab.pool.queue()) == 2)
    lab.pool.hold(f"{blocked}.0", f"{blocked}.1")
    assert lab.pool.wait(blocked, timeout=60).counts == {"held": 2, "waiting": 3}
    assert len(lab.pool.remove(blocked)) == 5
    with pytest.raises(GlidepoolError, match="hold cannot go with max_idle"):
        lab.submit("true", 5, "max_idle = 2\nhold = true")


def test_sites_are_honoured_and_only_a_marked_one_shares_files(lab):
    lab.up(
        site("north", max_cores=2), site("south", max_cores=2, shared_filesystem=True, nodes=["s1"])
    )
    where = "echo $GLIDEPOOL_SITE"
    lab.work.chmod(0o777)  # root's pilots run as nobody
    assert lab.run(where, 2, '+DESIRED_Sites = "SOUTH, nowhere"') == ["south"] * 2
    assert lab.run(where, 2, 'requirements = GLIDEIN_Site == "north"') == ["north"] * 2
    assert lab.run(where, 2, 'requirements = Machine != "s1"') == ["north"] * 2
    assert "did you mean 'south'" in refusal(lab, ECHO + '+desired_sites = "suoth"\nqueue')
    assert lab.run(f"{where} $PWD", more="should_transfer_files = NO") == [f"south {lab.work}"]


@shared_pool(site())
def test_folders_are_made_and_files_travel(lab):
    (lab.work / "my data").mkdir()
    (lab.work / "my data/é.txt").write_text("inside\n")
    (lab.work / "remote.txt").write_text("from afar\n")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            more = f"""
                initialdir = run$(Process)
                log = logs/x.log
                output = $(Cluster)/out
                transfer_input_files = {lab.work}/my data/, http://127.0.0.1:{server.server_port}/remote.txt
                transfer_output_files = result
                transfer_output_remaps = "result = ../results/$(Process).txt"
            """
            task = lab.submit("cat é.txt remote.txt > result; echo fine", 2, more)
            assert lab.pool.wait(task, timeout=90).ok
        finally:
            server.shutdown()
    assert (lab.work / "results/1.txt").read_text() == "inside\nfrom afar\n"
    assert (lab.work / f"run1/{task}/out").read_text() == "fine\n"
    assert "Job terminated" in (lab.work / "run0/logs/x.log").read_text()
    (lab.work / "in.0").touch()
    said = refusal(
        lab, ECHO + "log = new/log\ntransfer_input_files = in.$(Process)\nmax_idle = 1\nqueue 3"
    )
    assert ("cannot find in.1, nor 1 more" in said, (lab.work / "new").exists()) == (True, False)


def test_restarts_are_honoured_and_count_against_no_node(lab):
    lab.up(site(cores=4))
    checkpoints = lab.submit(
        "[ -e state ] && { cat state; exit 0; }; echo resumed > state; exit 85",
        more="checkpoint_exit_code = 85",
    )
    hungry = 'x=$(head -c 200000000 /dev/zero | tr "\\0" x); sleep 3; echo fed'
    grows = lab.submit(hungry, more="request_memory = 128\nretry_request_memory = 1 GB")
    odd = lab.submit("echo odd; exit 7", more="success_exit_code = 7\nmax_retries = 2")
    assert lab.outputs(checkpoints) + lab.outputs(grows) + lab.outputs(odd) == [
        "resumed",
        "fed",
        "odd",
    ]
    assert [len(job.attempts) for job in lab.pool.history()] == [1, 2, 1]
    assert {row["blame"] for row in lab.rows("attempts")} == {"ordinary"}


def proxy():
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a user")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1)
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain)
    return (builder.sign(key, hashes.SHA256()).public_bytes(pem) + private).decode()


@shared_pool(site())
def test_credentials_and_environment_reach_that_job_alone(lab, monkeypatch):
    (lab.work / "proxy").write_text(proxy())
    (lab.work / "proxy").chmod(0o600)
    (lab.work / "token").write_text("secret")
    script = 'cat "${X509_USER_PROXY:-/dev/null}" token; true'
    (seen,) = lab.run(script, more="x509userproxy = proxy\ntransfer_input_files = token")
    assert seen == (lab.work / "proxy").read_text() + "secret"
    assert lab.run(script) == [""]
    assert "line 2: use_oauth_services" in refusal(
        lab, ECHO + "use_oauth_services = scitokens\nqueue"
    )

    monkeypatch.setenv("MINE", "kept")
    assert lab.run('echo "$A|$B"', more="environment = A=1;B=two") == ["1|two"]
    assert lab.run('echo "$A|$B"', more="environment = \"A=1 B='t w o'\"") == ["1|t w o"]
    (environment,) = lab.run("env", more="getenv = true")
    assert "MINE=kept" in environment
    assert not [word for word in ("CONDOR_CONFIG", "MULTI_QUEUE", "eyJ") if word in environment]


def test_a_job_never_runs_outside_the_container_that_it_names(lab):
    lab.up(site(cores=1, apptainer="/bin/false"))
    lab.run()
    for line in ('+SingularityImage = "/cvmfs/x"', "container_image = docker://debian"):
        assert "no pilot has found Apptainer working" in refusal(lab, f"{ECHO}{line}\nqueue")
    lab.cli("exec", "condor_submit", lab.submit_file(more='+SingularityImage = "/cvmfs/x"'))
    lab.run()
    assert lab.states() == ["waiting"]


@shared_pool(site())
def test_a_dag_runs_through_dagman_and_again_only_for_what_is_left(lab):
    (lab.work / "node.sub").write_text(
        "executable = node.sh\narguments = $(JOB)\noutput = $(JOB).out\nqueue\n"
    )
    (lab.work / "node.sh").write_text(
        f"#!/bin/sh\necho $1 >> {lab.public}/ran; [ $1 = A -o -e {lab.public}/mended ]\n"
    )
    (lab.work / "two.dag").write_text("JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n")
    told = lab.json("submit", "two.dag", "--wait", status=1)
    assert "submit the DAG again" in lab.cli("retry", told["task"], status=1).stderr
    lab.release("mended")
    assert json.loads(lab.cli("submit", "two.dag", "--wait", "--json").stdout)["failed"] == 0
    assert (lab.public / "ran").read_text().split() == ["A", "B", "B"]
    (lab.work / "bad.dag").write_text("JOB A node.sub\nPARENT A CHILD Z\n")
    assert "Z" in lab.cli("submit", "bad.dag", status=1).stderr
    (lab.work / "bad.dag").write_text("JOB A absent.sub\n")
    assert "cannot find absent.sub" in lab.cli("submit", "bad.dag", status=1).stderr
