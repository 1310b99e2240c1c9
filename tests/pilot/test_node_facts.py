"""What a pilot reads of its node's system, and to what it puts a missing sandbox down."""

import pytest

from glidepool.pilot import node_facts

APPARMOR = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
PROFILE = "proc/self/attr/apparmor/current"


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def test_the_system_is_read_from_the_nodes_files_and_may_be_unknown(tmp_path):
    bare = node_facts.system(tmp_path)
    assert (bare["distribution"], bare["glibc"]) == ("", "")
    files = {
        "usr/lib/os-release": b'NAME=x\nPRETTY_NAME="AlmaLinux 8.10 (Cerulean Leopard)"\n',
        "lib64/libc.so.6": b"\x7fELF\xff\0GNU C Library (GNU libc) stable release version 2.28.\n",
    }
    found = node_facts.system(tree(tmp_path, files))
    assert (found["distribution"], found["glibc"]) == ("AlmaLinux 8.10 (Cerulean Leopard)", "2.28")


@pytest.mark.parametrize(
    ("files", "barred_by", "named"),
    [
        ({APPARMOR: b"1\n", PROFILE: b"unconfined\n"}, "apparmor", "unprivileged_userns is 1"),
        ({APPARMOR: b"1\n"}, "apparmor", "AppArmor"),
        ({APPARMOR: b"0\n", PROFILE: b"unconfined\n"}, "", None),
        ({APPARMOR: b"1\n", PROFILE: b"glidepool-pilot (unconfined)\n"}, "", None),
        ({APPARMOR: b"1\n", PROFILE: b"docker-default (enforce)\n"}, "", "profile docker-default"),
        (
            {APPARMOR: b"1\n", "proc/sys/user/max_user_namespaces": b"0\n"},
            "sysctl",
            "user.max_user_namespaces is 0",
        ),
        ({"proc/sys/kernel/unprivileged_userns_clone": b"0\n"}, "sysctl", "userns_clone is 0"),
        ({}, "", None),
    ],
)
def test_the_kernels_setting_is_named_only_when_it_is_the_cause(tmp_path, files, barred_by, named):
    root = tree(tmp_path, files)
    found = node_facts.sandbox("Permission denied", root)
    assert found["barred_by"] == barred_by
    assert "Permission denied" in found["problem"]
    assert named in found["problem"] if named else found["problem"] == "Permission denied"
    assert node_facts.sandbox("", root) == {"problem": "", "barred_by": ""}
