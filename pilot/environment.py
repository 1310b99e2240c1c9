"""The variables with which a job's program starts, and for a container the command too."""

from __future__ import annotations

import os

from . import fields

# This prefix goes before the names of variables that must travel past HTCondor and the wrapper.
DEFERRED = "GLIDEPOOL_DEFERRED_"
# These variables get the prefix. Some would act on the wrapper itself; HTCondor would drop the
# others, or set them over the user's.
DEFERRED_VARIABLES = "LD_|GCONV_PATH|LOCPATH|GLIBC_TUNABLES|OPENSSL_|HOME=|TMPDIR=|TMP=|TEMP="
INHERITED_TEMP = "SUBMITTERS_TEMP_FOLDERS"
CORES = "GLIDEPOOL_CORES"
APPTAINER = "tools/.apptainer"
# This begins the name by which HTCondor knows an AMD GPU. The rest is what ROCm calls it.
AMD_GPU = "ROCm"
# HTCondor would set these too, but it leaves out all that follow one which the user has set.
THREAD_LIMITS = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)
TEMP = ("TMPDIR", "TMP", "TEMP")
# The plan may not replace the variables that HTCondor and the pilot have set.
_RESERVED_PREFIXES = ("_CONDOR_", "GLIDEPOOL_", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_FOR_CONTAINER = ("APPTAINERENV_", "SINGULARITYENV_")
_APPTAINER_FOLDERS = (
    "APPTAINER_CACHEDIR",
    "APPTAINER_TMPDIR",
    "SINGULARITY_CACHEDIR",
    "SINGULARITY_TMPDIR",
)


def prepare(
    words: list[str], pilot: str, slot: str, plan: fields.Fields, network: list[str], given: bytes
) -> tuple[list[str], dict[str, str]]:
    """The command to run for the job's `words`, and its variables.

    `slot` is the job's folder on the node, which holds its home and temp folder. `network` has the
    node's proxies and authorities, each as NAME=VALUE. `given` is the wrapper's environment as
    HTCondor made it, if a shell has changed it since.
    """
    variables = _from_htcondor(given)
    # In a shared pool the user's variables come in the plan, since others can read the queue.
    private = _variables(plan.get("variable", []))
    for name, value in private.items():
        if not name.startswith(_RESERVED_PREFIXES):
            variables[name] = value
    _drop_submitters_folders(variables)
    # HTCondor's own substitution, in ENVIRONMENT_FOR_AssignedGPUs, leaves the names as they are.
    for name in variables:
        if name.endswith("ROCR_VISIBLE_DEVICES"):  # A container's variables have a prefix.
            variables[name] = variables[name].replace(AMD_GPU, "").replace(" ", "")
    variables.pop("_CONDOR_WRAPPER_ERROR_FILE", None)

    for name, value in _variables(network).items():
        # A proxy that the job names in one case holds for the other too.
        variables.setdefault(name, variables.get(name.swapcase(), value))
    variables.setdefault("HOME", f"{slot}/home")
    for name in TEMP:
        variables.setdefault(name, variables.get("TMPDIR", f"{slot}/tmp"))
    for name in THREAD_LIMITS:
        variables[name] = variables.get(name) or variables.get(CORES, "1")
    tools = f"{pilot}/tools"
    if not variables.get("PATH", "").endswith(tools):  # The job has brought a PATH of its own.
        variables["PATH"] = f"{variables.get('PATH', '/usr/bin:/bin')}:{tools}"
    if words[0] == f"{pilot}/{APPTAINER}":
        return _for_container(words, variables, [*TEMP, *THREAD_LIMITS, *private], slot)
    return words, variables


def _from_htcondor(original: bytes) -> dict[str, str]:
    """The variables that HTCondor gave us, with the deferred ones under their own names again."""
    if not original:
        # Python adds to `os.environ` as it starts, and this file still has the original.
        with open("/proc/self/environ", "rb") as file:
            original = file.read()
    given = _variables(os.fsdecode(original).split("\0"))
    variables = {
        name: value for name, value in given.items() if name not in TEMP and DEFERRED not in name
    }
    for name, value in given.items():
        if DEFERRED in name:
            variables[name.replace(DEFERRED, "")] = value
    return {name: value.replace(DEFERRED, "") for name, value in variables.items()}


def _drop_submitters_folders(variables: dict[str, str]) -> None:
    """Remove the home and temp folders of the user's own machine, which `getenv` brings along.

    It also brings the two variables by which we recognise them.
    """
    inherited = variables.pop(INHERITED_TEMP, "").split(":")
    for name in TEMP:
        if variables.get(name) in inherited:
            del variables[name]
    is_inherited = variables.pop("CONDOR_CONFIG", None)
    if is_inherited and not os.access(variables.get("HOME", ""), os.W_OK):
        variables.pop("HOME", None)


def _for_container(
    words: list[str], variables: dict[str, str], passed: list[str], slot: str
) -> tuple[list[str], dict[str, str]]:
    """Change HTCondor's Apptainer command, and pass the variables named in `passed` inside.

    HTCondor would have Apptainer keep its home, cache and temporary files among the job's results.
    """
    home = variables.pop("HOME")
    for prefix in _FOR_CONTAINER:
        variables.pop(f"{prefix}HOME", None)
        if any(name.startswith(prefix) for name in variables):
            variables |= {
                prefix + name: variables[name]
                for name in passed
                if name in variables and name != "PATH"
            }
    for name in _APPTAINER_FOLDERS:
        if name in variables:
            variables[name] = f"{slot}/tmp"

    words = list(words)
    work_folder_at = words.index("-W") + 1
    scratch = words[work_folder_at]
    words[work_folder_at] = f"{slot}/tmp"
    # Our own options go in just after HTCondor's -W and its folder.
    insert_at = work_folder_at + 1
    own_home = f"{slot}/home:{home}" if home.startswith("/") else f"{slot}/home"
    if "--home" in words and words[words.index("--home") + 1] == scratch:
        words[words.index("--home") + 1] = own_home
    else:
        words[insert_at:insert_at] = ["--home", own_home]
    words[insert_at:insert_at] = ["-B", f"{slot}/tmp"]
    return words, variables | {"HOME": f"{slot}/home"}


def _variables(assignments: list[str]) -> dict[str, str]:
    pairs = (assignment.partition("=") for assignment in assignments)
    return {name: value for name, _, value in pairs if name}
