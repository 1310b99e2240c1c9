"""Random tasks on a real pool: held to the rules for a job's files, and to what stock condor_submit does."""

import os
import random
import shlex
from collections import Counter

import pytest

from support.lab import site, tree, write

ODD = [
    "a",
    "b.txt",
    "with space",
    "é☃",
    "-rf",
    ".hidden",
    "q'uo\"te",
    "$(x);=",
    "back\\slash",
    "new\nline",
    "a,b",
]
ODD += ["output", "files", "task-1", "0.out", os.fsdecode(b"lat\xe9")]
INPUTS = ["in0", "in1", "in2"]


def script_for(rng, label, inputs, names, subfolders):
    """Shell that writes, changes and links files, and what each of those then holds."""
    lines, files = [], {}
    actions = ["write", "write", "change", "symlink", "hardlink"]
    if subfolders:
        actions.append("subfolder")
    for step in range(rng.randint(1, 6)):
        name, text = rng.choice(names), f"<{label}.{step}>"
        action = rng.choice(actions)
        if action == "change" and inputs:
            name = rng.choice(sorted(inputs))
            files[name] = files.get(name, inputs[name]) + text
            lines.append(f"printf %s '{text}' >> {name}")
        elif action in ("symlink", "hardlink") and name not in files:
            lines.append(f"printf %s '{text}' > ~/{step}; cp ~/{step} ./.target{step}")
            lines.append(
                f"ln {'-s' if action == 'symlink' else ''} -- .target{step} {shlex.quote(name)}"
            )
            files[name] = files[f".target{step}"] = text
        elif action == "subfolder":
            files[f"sub/deep/{name}"] = text
            lines.append(f"mkdir -p sub/deep; printf %s '{text}' > sub/deep/{shlex.quote(name)}")
        else:
            files[name] = text
            lines.append(
                f"rm -f -- {shlex.quote(name)}; printf %s '{text}' > ./{shlex.quote(name)}"
            )
    return "\n".join(lines), files


def write_program(folder, scripts):
    cases = "".join(f"{number}) {script};;\n" for number, script in enumerate(scripts))
    (folder / "job.sh").write_bytes(os.fsencode(f"#!/bin/sh -e\ncase $1 in\n{cases}esac\n"))
    (folder / "job.sh").chmod(0o755)


@pytest.mark.parametrize("seed", [1, 2])
def test_every_result_is_found_and_no_file_changes_that_the_rules_keep(lab, monkeypatch, seed):
    rng, tasks = random.Random(seed), []
    lab.up(site(cores=4, sandbox=bool(seed % 2)))
    for number in range(1, 16):
        (folder := lab.work / str(number)).mkdir()
        monkeypatch.chdir(folder)
        how, jobs, names = (
            rng.choice(["run", "into", "submit", "submit"]),
            rng.randint(1, 4),
            rng.sample(ODD, 3),
        )
        write(folder, dict.fromkeys((*INPUTS, *rng.sample(names, 1)), f"mine {number}"))
        reads = [
            dict.fromkeys(rng.sample(INPUTS, rng.randint(0, 2)), f"mine {number}")
            for _ in range(jobs)
        ]
        reads = reads if how == "submit" else reads[:1] * jobs
        plans = [
            script_for(rng, f"{number}.{job}", reads[job], names, how != "submit")
            for job in range(jobs)
        ]
        write_program(folder, [script for script, _ in plans])
        rows = "".join(f"{job} {','.join(reads[job])}\n" for job in range(jobs))
        text = "executable = job.sh\narguments = $(job)\ntransfer_input_files = $(files)\n"
        text += f"queue job,files from (\n{rows})"
        write(folder, {"job.sub": text})
        before = tree(folder)
        if how == "submit":
            task = lab.pool.submit("job.sub")
        else:
            task = lab.pool.run(
                ["./job.sh"], range(jobs), list(reads[0]), into="." if how == "into" else None
            )
        tasks.append((task.task, folder, how, before, reads, [files for _, files in plans]))
    assert lab.pool.wait(*(task for task, *_ in tasks), timeout=200).ok

    for task, folder, how, before, reads, results in tasks:
        after = tree(folder)
        own = f"task-{task}-2" if f"task-{task}" in before else f"task-{task}"
        readers = Counter(name for read in reads for name in read)
        kept = {name for name in before if how != "submit" or readers[name] > 1}
        expected = {name: before[name] for name in before}
        expected |= {
            f"{own}/{job}.{end}": ""
            for job in range(len(results))
            for end in ("out", "err")
            if how != "submit"
        }
        for name in {name for files in results for name in files}:
            makers = [job for job, files in enumerate(results) if name in files]
            winners = [job for job in makers if after.get(name) == results[job][name]]
            assert len(winners) == (0 if how == "run" or name in kept else 1), (task, name)
            expected |= {
                name if job in winners else f"{own}/{job}/{name}": results[job][name]
                for job in makers
            }
        assert after == expected, (task, how)


AS_STOCK = {
    "unnamed": "",
    "named": "transfer_output_files = top.$(Process), dir.$(Process)",
    "nothing named": 'transfer_output_files = ""',
    "from a subfolder": "transfer_output_files = dir.$(Process)/inner.$(Process)",
    "contents": "transfer_output_files = dir.$(Process)/",
    "relative paths": "transfer_output_files = dir.$(Process)/sub/deep.$(Process)\npreserve_relative_paths = true",
    "remaps": 'transfer_output_remaps = "top.$(Process) = there/$(Process); link.$(Process)=$ENV(PWD)/abs.$(Process)"',
    "remapped folder": 'd = dir.$(Process)\ntransfer_output_files = $(d)\ntransfer_output_remaps = "$(d) = there/$(d)"',
    "discarded": 'transfer_output_remaps = "top.$(Process) = /dev/null"',
    "initialdir": "initialdir = run$(Process)\ntransfer_input_files = ../in.$(Process), ../data/",
    "output_directory": "output_directory = there",
    "one stream": "error = out.$(Process)",
    "streamed": "stream_output = true\ninput = in.$(Process)",
    "failed": "environment = STATUS=3",
    "failed, with a code for success": "environment = STATUS=3\nsuccess_exit_code = 0\nmax_retries = 0",
    "made late": "max_materialize = 1\ninput = in.$(Process)",
}
PROGRAM = """#!/bin/sh
ls -R | grep -v '^_condor'; cat; echo error >&2
echo top > top.$1; [ $STATUS ] || echo changed >> in.$1; ln -s top.$1 link.$1; echo hidden > .dot.$1
printf '#!' > x.$1; chmod 755 x.$1
mkdir -p dir.$1/sub dir.$1/empty.$1; echo inner > dir.$1/inner.$1; echo deep > dir.$1/sub/deep.$1; mkfifo pipe.$1
exit ${STATUS:-0}
"""


def test_where_no_names_clash_a_submit_file_gives_the_files_that_stock_condor_submit_does(
    lab, monkeypatch
):
    lab.up(site(cores=8, max_cores=8))
    for habit, lines in AS_STOCK.items():
        for tool in ("ours", "stock"):
            folder = lab.work / tool / habit.replace(",", "")
            text = "executable = job.sh\narguments = $(Process)\noutput = out.$(Process)\nerror = logs.$(Process)\n"
            text += f"transfer_input_files = in.$(Process), data\n{lines}\nqueue 2\n"
            files = {
                "job.sh": PROGRAM,
                "job.sub": text,
                "in.0": "0\n",
                "in.1": "1\n",
                "data/d": "d\n",
                "top.0": "old\n",
            }
            write(folder, files | {"there/mine": "", "run0/mine": "", "run1/mine": ""})
            monkeypatch.chdir(folder)
            monkeypatch.setenv("PWD", str(folder))
            lab.pool.submit("job.sub") if tool == "ours" else lab.tools.run(
                "condor_submit", "job.sub"
            )
    assert lab.pool.wait(*range(1, 2 * len(AS_STOCK) + 1), timeout=300).counts == {
        "succeeded": 4 * len(AS_STOCK) - 8,
        "failed": 8,
    }

    def everything(top):
        modes = {
            str(path.relative_to(top)): (path.is_dir(), os.access(path, os.X_OK))
            for path in top.rglob("*")
        }
        return tree(top), modes

    ours, stock = everything(lab.work / "ours"), everything(lab.work / "stock")
    assert ours[0] == stock[0]
    assert ours[1] == stock[1]
    assert ours[0]["unnamed/top.0"] == "top\n"
