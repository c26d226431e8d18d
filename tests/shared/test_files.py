import os
import stat

import pytest

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import check_output, write_output
from support.permissions import unprivileged


def test_an_output_has_the_usual_permissions_or_keeps_its_own(tmp_path):
    (tmp_path / "plain").write_bytes(b"")
    write_output(tmp_path / "out", b"one")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "out").chmod(0o660)
    (tmp_path / "link").symlink_to("out")
    write_output(tmp_path / "link", b"two")
    assert (tmp_path / "out").read_bytes() == b"two"
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o660


def test_an_output_may_be_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        check_output(pipe)
        write_output(pipe, b"data")
        assert reader.read() == b"data"


def test_an_output_that_cannot_be_written_is_refused_at_once(open_folder):
    with pytest.raises(EdgettaError, match="is a folder"):
        check_output(open_folder)
    open_folder.chmod(0o555)
    with unprivileged(), pytest.raises(EdgettaError, match="Permission denied"):
        check_output(open_folder / "out")
