"""A replaced file keeps its readers."""

import os
import stat
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nearveil import Index
from nearveil.cli import main
from nearveil.core.files import replacing

pwd = pytest.importorskip("pwd")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
ACL = "system.posix_acl_access"
OWNER, WRITER, GROUP = 61_001, 61_002, 61_003


@pytest.fixture
def path(tiny_index):
    """An index in a folder that every user can reach and write to."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        tiny_index.save(path := Path(folder) / "a.nv")
        yield path


@contextmanager
def acting_as(user, *groups):
    before = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[0])
        os.setgroups(before[1])


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def give(path, user, group, mode):
    os.chown(path, user, group)
    path.chmod(mode)


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.stderr


@pytest.mark.parametrize("mode", [0o666, 0o640, 0o400])
def test_the_mode_outlasts_the_umask(path, mode):
    path.chmod(mode)
    before = os.umask(0o077)
    try:
        run("update", path, "--delete", "a")
    finally:
        os.umask(before)
    assert access(path)[2] == mode


def test_secrets_close_a_public_index_and_access_given_afterwards_is_kept(path):
    np.save(vectors := path.with_name("v.npy"), np.eye(4))
    path.chmod(0o644)
    assert "only its owner" in run("build", vectors, "--out", path, "--queries", vectors)
    assert access(path)[2] == 0o600
    path.chmod(0o644)
    run("update", path, "--delete", 0)
    assert access(path)[2] == 0o644


def test_an_index_that_gains_secrets_stays_open_to_its_group(path):
    np.save(vectors := path.with_name("v.npy"), np.eye(4))
    path.chmod(0o640)
    run("build", vectors, "--out", path, "--queries", vectors)
    assert access(path)[2] == 0o640


def test_exported_visits_are_closed_to_the_group_of_the_file_that_they_replace(tmp_path):
    (log := tmp_path / "log.csv").write_text("user,time,url\nann,2027-01-01 10:00,http://a.example")
    (out := tmp_path / "visits.csv").touch()
    out.chmod(0o640)
    run("visits", log, "--out", out)
    assert access(out)[2] == 0o600


@needs_root
def test_a_private_file_keeps_its_owner_under_root_and_a_colleague_may_replace_it(path):
    give(path, OWNER, GROUP, 0o600)
    with replacing(path, private=True):
        pass
    assert access(path) == (OWNER, GROUP, 0o600)
    with acting_as(WRITER), replacing(path, private=True):
        pass
    assert access(path) == (WRITER, WRITER, 0o600)


@needs_root
def test_root_leaves_the_index_and_its_lock_to_their_owner(path, tiny_index):
    give(path, OWNER, GROUP, 0o640)
    run("update", path, "--delete", "a")
    assert access(path) == (OWNER, GROUP, 0o640)
    with acting_as(OWNER, GROUP):
        tiny_index.save(path)
    assert (access(path), Index.open(path).report.items) == ((OWNER, GROUP, 0o640), 4)


@needs_root
def test_a_writer_who_cannot_keep_the_owner_goes_on_only_if_no_reader_is_lost(path, tiny_index):
    give(path, OWNER, GROUP, 0o660)
    before = path.stat().st_ino
    with acting_as(WRITER, GROUP), pytest.raises(PermissionError, match="who can read it"):
        tiny_index.save(path)
    assert (path.stat().st_ino, [*path.parent.glob(".*.tmp")]) == (before, [])

    member = pwd.getpwnam("nobody")
    give(path, member.pw_uid, member.pw_gid, 0o660)
    with acting_as(WRITER, member.pw_gid):
        tiny_index.save(path)
    assert access(path) == (WRITER, member.pw_gid, 0o660)

    give(path, OWNER, GROUP, 0o664)
    with acting_as(WRITER):
        tiny_index.save(path)
    assert access(path) == (WRITER, WRITER, 0o644)


@needs_root
def test_private_data_is_not_handed_to_whoever_took_the_name_in_a_public_folder(path):
    path.parent.chmod(0o1777)
    give(path, OWNER, GROUP, 0o600)
    with pytest.raises(PermissionError, match="public folder"), replacing(path, private=True):
        pass


def test_an_acl_is_kept_and_none_is_gained_from_the_folder(path):
    # Version 2, then the tag, rights and id of the owner, one user, the group, the mask and others.
    entries = (1, 6, -1), (2, 4, OWNER), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, ACL, acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no ACLs")
    run("update", path, "--delete", "a")
    assert os.getxattr(path, ACL) == acl
    os.removexattr(path, ACL)
    os.setxattr(path.parent, "system.posix_acl_default", acl)
    run("update", path, "--delete", "b")
    assert ACL not in os.listxattr(path)
