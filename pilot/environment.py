"""The variables with which a job's program starts, and for a container the command too."""

from __future__ import annotations

import os

from . import fields

DEFERRED = (
    "GLIDEPOOL_DEFERRED_"  # before the names of variables that travel past HTCondor and the wrapper
)
# Those that would act on the wrapper itself, and those that HTCondor would set over the user's, or drop.
DEFERRED_VARIABLES = "LD_|GCONV_PATH|LOCPATH|GLIBC_TUNABLES|OPENSSL_|HOME=|TMPDIR=|TMP=|TEMP="
INHERITED_TEMP = "SUBMITTERS_TEMP_FOLDERS"
CORES = "GLIDEPOOL_CORES"
APPTAINER = "tools/.apptainer"
# HTCondor would set these too, but it leaves out all that follow one which the user has set.
THREAD_LIMITS = (
    *(
        "CUBACORES",
        "GOMAXPROCS",
        "JULIA_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "OMP_NUM_THREADS",
    ),
    *("OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
    *("TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)
TEMP = ("TMPDIR", "TMP", "TEMP")
_FOR_CONTAINER = ("APPTAINERENV_", "SINGULARITYENV_")


def prepare(
    words: list[str], pilot: str, slot: str, plan: fields.Fields
) -> tuple[list[str], dict[str, str]]:
    """`slot` is the job's folder on the node, which holds its home and temp folder."""
    with open("/proc/self/environ", "rb") as file:  # as HTCondor gave it, before Python added to it
        given = _variables(os.fsdecode(file.read()).split("\0"))
    variables = {
        name: value for name, value in given.items() if name not in TEMP and DEFERRED not in name
    }
    variables |= {
        name.replace(DEFERRED, ""): value for name, value in given.items() if DEFERRED in name
    }
    variables = {name: value.replace(DEFERRED, "") for name, value in variables.items()}
    private = _variables(plan.get("variable", []))
    for name, value in private.items():
        if name == "PATH" or not name.startswith(
            ("_CONDOR_", "GLIDEPOOL_", "CUDA_VISIBLE_DEVICES")
        ):
            variables[name] = value

    # With getenv come the folders of the user's own machine, and the two variables by which we know.
    inherited = variables.pop(INHERITED_TEMP, "").split(":")
    variables = {
        name: value
        for name, value in variables.items()
        if name not in TEMP or value not in inherited
    }
    if variables.pop("CONDOR_CONFIG", None) and not os.access(variables.get("HOME", ""), os.W_OK):
        variables.pop("HOME", None)
    variables.pop("_CONDOR_WRAPPER_ERROR_FILE", None)
    variables.setdefault("HOME", f"{slot}/home")
    for name in TEMP:
        variables.setdefault(name, variables.get("TMPDIR", f"{slot}/tmp"))
    for name in THREAD_LIMITS:
        variables[name] = variables.get(name) or variables.get(CORES, "1")
    tools = f"{pilot}/tools"
    if not variables.get("PATH", "").endswith(tools):  # the job brought its own
        variables["PATH"] = f"{variables.get('PATH', '/usr/bin:/bin')}:{tools}"
    if words[0] == f"{pilot}/{APPTAINER}":
        return _for_container(words, variables, [*TEMP, *THREAD_LIMITS, *private], slot)
    return words, variables


def _for_container(
    words: list[str], variables: dict[str, str], passed: list[str], slot: str
) -> tuple[list[str], dict[str, str]]:
    """HTCondor would have Apptainer keep its home, cache and temporary files among the job's results."""
    home = variables.pop("HOME")
    for prefix in _FOR_CONTAINER:
        variables.pop(f"{prefix}HOME", None)
        if any(name.startswith(prefix) for name in variables):
            variables |= {
                prefix + name: variables[name]
                for name in passed
                if name in variables and name != "PATH"
            }
    for name in (
        "APPTAINER_CACHEDIR",
        "APPTAINER_TMPDIR",
        "SINGULARITY_CACHEDIR",
        "SINGULARITY_TMPDIR",
    ):
        if name in variables:
            variables[name] = f"{slot}/tmp"
    words = list(words)
    work = words.index("-W") + 1
    scratch, words[work] = words[work], f"{slot}/tmp"
    own_home = f"{slot}/home:{home}" if home.startswith("/") else f"{slot}/home"
    if "--home" in words and words[words.index("--home") + 1] == scratch:
        words[words.index("--home") + 1] = own_home
    else:
        words[work + 1 : work + 1] = ["--home", own_home]
    words[work + 1 : work + 1] = ["-B", f"{slot}/tmp"]
    return words, variables | {"HOME": f"{slot}/home"}


def _variables(assignments: list[str]) -> dict[str, str]:
    pairs = (assignment.partition("=") for assignment in assignments)
    return {name: value for name, _, value in pairs if name}
