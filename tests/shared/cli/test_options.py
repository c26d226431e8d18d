from pathlib import Path

import pytest

from edgetta_shared.cli import command
from edgetta_shared.errors import EdgettaError
from support import rig


@pytest.fixture
def parse(tmp_path):
    parser = command.Parser(prog="edgetta-edge")
    add = parser.add_command("run", print, "run").add_argument
    add("--source", required=True)
    add("--max-kbps", type=command.positive)
    add("--shadow", action="store_true")
    add("--mean", type=float, nargs="+")

    def parse(text, *flags):
        (tmp_path / "e.toml").write_bytes(text.encode())
        return parser.parse_all(["run", "--config", str(tmp_path / "e.toml"), *flags])

    return parse


def test_a_flag_beats_the_environment_which_beats_the_file(parse, monkeypatch):
    text = '\ufeffshadow = true\r\n[edge.run]\r\nsource = "-é"\r\nmax_kbps = 1\r\nmean = [1, 2]\r\n'
    options = parse(text + '[cloud.serve]\r\nlisten = "x"\r\n')
    assert (options.source, options.max_kbps, options.shadow, options.mean) == (
        "-é",
        1,
        True,
        [1, 2],
    )
    monkeypatch.setenv("EDGETTA_MAX_KBPS", "2")
    monkeypatch.setenv("EDGETTA_SHADOW", "no")
    assert (parse(text).max_kbps, parse(text).shadow) == (2, False)
    assert parse(text, "--max-kbps=3").max_kbps == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kbps = 1", "'kbps' is not an option"),
        ("[run]\nsource = 'x'", r"such as \[edge.run\]"),
        ("shadow = 'on'", "true or false"),
        ("source = [1]", "one number or text"),
        ("source =", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(parse, text, message):
    with pytest.raises(EdgettaError, match=message):
        parse(text)


def test_a_bad_value_says_where_it_came_from(parse, capsys):
    with pytest.raises(SystemExit):
        parse("source = 'x'\nmax-kbps = -1")
    assert "e.toml: must be above 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [("edge", ["run"], "device.credential"), ("cloud", ["serve", "bundle"], "is not an authority")],
)
def test_both_sides_read_the_example_file(program, arguments, message):
    example = Path(__file__).parents[3] / "deploy/edgetta.toml"
    overrides = ["--source", example.parents[1] / "docs/fleet.png"] * (program == "edge")
    assert message in rig.command(program, *arguments, *overrides, "--config", example).stderr
