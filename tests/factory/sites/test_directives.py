"""Which directives the settings take."""

from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites import directives
from glidepool.pool.errors import GlidepoolError

from support.lab import site


def parse(kind, **keys):
    return sites.parse_settings(site(kind=kind, **keys) + "\n[vos.d0]\n", Path("test"))


@pytest.mark.parametrize(
    ("kind", "line", "cause"),
    [
        ("slurm", "--job-name=mine", "by the name"),
        ("slurm", "#SBATCH -Jmine", "by the name"),
        ("slurm", "--qos long --job mine", "by the name"),
        ("slurm", "-a 1-4", "one job"),
        ("slurm", "--nodes=1-2", "one node"),
        ("slurm", "--wait", "not return"),
        ("slurm", "qos=long", "'qos=long', which is no option"),
        ("slurm", "--comment=hello world", "'world', which is no option"),
        ("slurm", "--qos=long : --qos=short", "':', which is no option"),
        ("sge", "#$ -N mine", "by the name"),
        ("sge", "-t 1-4", "one job"),
        ("sge", "-sync y", "not return"),
        ("sge", "-P physics h_rt=5", "no option"),
        ("sge", "#SBATCH --qos=long", "no option"),
    ],
)
def test_a_directive_that_would_lose_pilots_is_refused_with_the_cause(kind, line, cause):
    for keys in ({"directives": line}, {"per_vo": {"d0": {"directives": line}}}):
        with pytest.raises(GlidepoolError, match=cause):
            parse(kind, **keys)


def test_their_harmless_neighbours_are_taken():
    parse("slurm", directives=["-N 1", "--nodes=1", "--wait-all-nodes=1 -w n1 -A a --nice -5 -t 5"])
    parse("sge", directives=["-sync n -b n -w e -hard -p -100", "-pe smp 4"])


def test_a_pasted_line_loses_its_prefix_and_its_comment():
    lines = ["#SBATCH --qos=long  # for a week", " #SBATCH --comment=a#b", "-C avx2"]
    assert directives.words(lines, "#SBATCH") == ["--qos=long", "--comment=a#b", "-C", "avx2"]
