"""The product as users get it: built, and installed away from the checkout."""

import shutil
import site as python_site
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def test_a_wheel_runs_the_example_and_leaves_nothing(lab, monkeypatch):
    source, venv = lab.root / "source", lab.root / "venv"
    shutil.copytree(
        CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", lab.root, source], check=True
    )
    (packages,) = venv.glob("lib/*/site-packages")
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", packages, *lab.root.glob("*.whl")], check=True
    )
    shutil.copytree(source / "config/example", lab.work, dirs_exist_ok=True)
    shutil.rmtree(source)
    # Our dependencies, but not our link to the checkout: a folder named here has its own .pth files ignored.
    (packages / "dependencies.pth").write_text(python_site.getsitepackages()[0])

    def glidepool(*words):
        subprocess.run(
            [venv / "bin/python", packages / "bin/glidepool", *words], check=True, timeout=250
        )

    glidepool("up")
    glidepool("submit", "job.sub", "--wait")
    glidepool("down")
    words = (lab.work / "words.txt").read_text().split()
    for number in range(100):
        assert int((lab.work / f"count-{number}.txt").read_text()) == sum(
            len(word) > number for word in words
        )
    assert not lab.leftovers()
