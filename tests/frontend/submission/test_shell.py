"""An item stays text wherever it stands in a shell command."""

import subprocess

import pytest

from glidepool.frontend.submission import shell
from glidepool.pool.errors import GlidepoolError

ODD = "a  'b' \"c\" $(id) `id` * \\ ; {}"


def printed(script, *arguments, items=True):
    words = ["sh", "-c", shell.with_item(script, arguments if items else None), "sh", *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "word",
    [
        "{}",
        "'{}'",
        '"{}"',
        '"$(printf %s {})"',
        "\"$(printf %s '{}')\"",
        '"`printf %s {}`"',
        '"$( (printf %s {}) )"',
    ],
)
def test_an_item_is_one_word_of_text(word):
    assert printed(f"f() {{ printf '[%s]' x{word}y; }}; f", ODD) == f"[x{ODD}y]"


def test_an_item_reaches_other_languages_and_arithmetic():
    assert printed("echo SEED | sed 's/SEED/{}/'; echo 2 | awk '{print $1 * {}}'", "3") == "3\n6\n"
    assert (
        printed("echo $(( ({} + 1) * {} )) \"it's {}\" '\\' {} $(( (1 + ({})))) {}", "3")
        == "12 it's 3 \\ 3 4 3\n"
    )
    for item in ("x[$(id)]", "010", "1 + 1"):
        with pytest.raises(GlidepoolError, match="whole numbers"):
            shell.with_item("echo $(( {} * 2 ))", [item])


def test_a_datasets_files_are_a_word_each():
    assert printed("printf '[%s]' {} \"{}\" '{}'", "a b", "c", items=False) == "[a b][c]" * 3


@pytest.mark.parametrize(
    "script",
    [
        'echo "$@"',
        "echo $1",
        "echo $0",
        """echo | awk '{print $0 item}' item="$*" -""",
        "echo $0 | awk '{print $1}'",
    ],
)
def test_a_script_gets_its_first_item_however_it_reads_it(script):
    words = shell.with_script_name(["sh", "-c", script, "{}"])
    assert subprocess.check_output([*words[:-1], "item"], text=True) == "item\n"
