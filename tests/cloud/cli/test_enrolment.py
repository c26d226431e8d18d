import json
import os
import stat
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from edgetta_cloud.cli.main import main
from edgetta_cloud.security.authority import RENEWAL_DAYS, Authority
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.credential import Credential
from support.permissions import room_for, unprivileged

AUTHORITY = Path("site/authority")


@pytest.fixture
def enrol(open_folder, monkeypatch, capsys):
    """Gives the credential, or else the one line of the refusal."""
    monkeypatch.chdir(open_folder)

    def enrol(name, *options, authority=AUTHORITY):
        out = Path(f"{time.time_ns()}.credential")
        if main(["enrol", name, "--authority", str(authority), "--out", str(out), *options]) == 0:
            return Credential.read(out, "operator" if "--operator" in options else "device")
        assert not out.exists()
        return capsys.readouterr().err.splitlines()[-1]

    return enrol


def member_of(credential):
    authority = Authority(AUTHORITY)
    return authority.member(authority.record_of(credential.certificate))


def records():
    return {path: path.read_bytes() for path in (AUTHORITY / "enrolled").iterdir()}


def test_the_first_enrolment_says_that_it_made_the_authority(enrol, caplog):
    enrol("a")
    enrol("b")
    assert caplog.text.count(f"made a new authority in {AUTHORITY.resolve()}") == 1


@pytest.mark.parametrize("slip", ["site/authorty", "sight/authority"])
def test_a_misspelt_authority_is_refused(enrol, slip):
    first = enrol("a")
    assert f"did you mean the authority {AUTHORITY.resolve()}?" in enrol("b", authority=slip)
    assert not Path(slip).exists()
    Path(slip).mkdir(parents=True)
    assert enrol("b", authority=slip).authority != first.authority


def test_a_renewal_keeps_the_group_unless_it_is_given(enrol):
    enrol("a", "--group", "yard")
    assert member_of(enrol("a")).group == "yard"
    enrol("a", "--group", "dock")
    assert member_of(enrol("a")).group == "dock"


def test_a_name_that_an_earlier_release_left_in_two_groups_needs_one_named(enrol):
    enrol("a", "--group", "yard")
    record = {"role": "device", "name": "a", "group": "a", "expires_s": 2e10, "format": 1}
    (AUTHORITY / "enrolled/0.json").write_text(json.dumps(record))
    assert "in the groups a, yard; give --group" in enrol("a")
    assert len(member_of(enrol("a", "--group", "yard")).replaces) == 2


def test_a_renewal_keeps_the_role(enrol):
    enrol("me", "--operator")
    assert "has the role 'operator'" in enrol("me")


def test_the_old_credential_lasts_for_a_while_if_the_new_one_is_never_used(enrol, capsys):
    old, other = enrol("a"), enrol("b")
    new = enrol("a")
    assert capsys.readouterr().out.count("earlier credential ends") == 1
    days = [round((member_of(c).expires_s - time.time()) / 86_400) for c in (old, new, other)]
    assert days == [RENEWAL_DAYS, 5 * 365, 5 * 365]


def test_a_renewal_on_a_full_disk_changes_nothing(enrol):
    enrol("a")
    before, files = records(), set(Path().iterdir())
    with room_for(1000):  # for a record, and not for a credential
        assert ".credential" in enrol("a")
    assert (records(), set(Path().iterdir())) == (before, files)


def test_a_record_can_be_read_by_a_server_that_runs_as_another_user(enrol):
    mask = os.umask(0o077)
    try:
        enrol("a"), enrol("a")
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in records()] == [0o644, 0o644]
    for secret in (AUTHORITY / "authority.key", *Path().glob("**/*.credential")):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


@pytest.mark.parametrize("locked", [".", "enrolled"])
@pytest.mark.parametrize(
    "action", [["revoke", "a"], ["serve", "bundle"], ["enrol", "b", "--out=b"]]
)
def test_an_unreadable_authority_is_called_that(enrol, capsys, locked, action):
    enrol("a")
    for path in (AUTHORITY.parent, AUTHORITY, *AUTHORITY.iterdir()):
        path.chmod(0o755)
    (AUTHORITY / locked).chmod(0)
    with unprivileged():
        assert main([*action, "--authority", str(AUTHORITY)]) == 1
    assert "Permission denied" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["authority.key", "authority.pem"])
def test_a_damaged_authority_is_named(enrol, name):
    enrol("a")
    (AUTHORITY / name).write_bytes((AUTHORITY / name).read_bytes()[:100])
    assert f"{name} is damaged" in enrol("b")


def test_another_key_in_the_authority_is_named(enrol):
    (AUTHORITY / "authority.key").write_text(enrol("a").key)
    assert "is not this authority's key" in enrol("b")


def test_a_damaged_key_in_a_credential_is_named(enrol, capsys):
    own, other = enrol("a"), enrol("b")
    for key in ("", own.key[:100], own.key.replace("M", "é"), other.key):
        replace(own, key=key).write(Path("c"))
        with pytest.raises(EdgettaError, match="the key in c is damaged"):
            Credential.read(Path("c"), "device")
    server = replace(Authority(AUTHORITY).server_credential(), key="")
    server.write(AUTHORITY / "server.credential")
    assert main(["serve", "bundle", "--authority", str(AUTHORITY)]) == 1
    assert "server.credential is damaged" in capsys.readouterr().err
