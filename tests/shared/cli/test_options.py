"""Options, through the parsers of the real commands."""

import sys
from pathlib import Path

import pytest

from edgetta_cloud.cli import main as cloud
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.options import ModelOptions
from edgetta_edge import cli as edge
from edgetta_edge.settings import Settings
from edgetta_shared.cli.options import as_flags, filled
from edgetta_shared.errors import EdgettaError
from edgetta_sim import cli as sim
from support import rig

DEVICE = edge, "run", "--source", "frames"
SERVER = cloud, "serve", "bundle"
SIMULATOR = sim, "run", "--model", "m", "--images", "a", "b", "--out", "out"


@pytest.fixture
def parse(tmp_path):
    def parse(program, *arguments, text=""):
        (tmp_path / "e.toml").write_bytes(text.encode(errors="surrogateescape"))
        return program.make_parser().parse_args([*arguments, "--config", f"{tmp_path}/e.toml"])

    return parse


@pytest.fixture
def refusal(parse, capsys):
    def refusal(*arguments, text=""):
        with pytest.raises(SystemExit, match="2"):
            parse(*arguments, text=text)
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal


def test_a_flag_beats_the_environment_which_beats_the_file(parse, monkeypatch):
    text = '\ufeffshadow = true\r\n[edge.run]\r\nsource = "-é"\r\nmax_kbps = 1\r\nno-adapt = true'
    text += '\r\n[cloud.serve]\r\nlisten = "x"\r\nthreads = 7'

    def settings(*flags):
        return filled(Settings, parse(edge, "run", *flags, text=text))

    assert parse(edge, "run", text=text).source == "-é"
    assert settings() == Settings(max_kbps=1, shadow=True, adapt=False)
    monkeypatch.setenv("EDGETTA_MAX_KBPS", "2")
    monkeypatch.setenv("EDGETTA_SHADOW", "no")
    monkeypatch.setenv("EDGETTA_NO_ADAPT", "")
    assert settings() == Settings(max_kbps=2, adapt=False)
    assert settings("--max-kbps=3", "--shadow") == Settings(max_kbps=3, shadow=True, adapt=False)


def test_the_environment_can_name_the_file(tmp_path, monkeypatch):
    (tmp_path / "e.toml").write_text("source = 'frames'")
    monkeypatch.setenv("EDGETTA_CONFIG", str(tmp_path / "e.toml"))
    assert edge.make_parser().parse_args(["run"]).source == "frames"


def test_lists_and_two_way_switches_come_from_anywhere(parse, monkeypatch):
    def chosen(*flags):
        text = "mean = [-1, 0.5, 2]\nmirror = false\nout = 'o'\ninput-size = 32"
        options = filled(ModelOptions, parse(cloud, "prepare", "m", *flags, text=text), model="m")
        return options.mean, options.std, options.mirror, options.input_size

    assert chosen() == ((-1, 0.5, 2), None, False, (32, 32))
    monkeypatch.setenv("EDGETTA_STD", "1 2 3")
    assert chosen("--mean", "4", "--mirror") == ((4,), (1, 2, 3), True, (32, 32))


@pytest.mark.parametrize("command", [DEVICE, SERVER, SIMULATOR])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kbps = 1", "'kbps' is not an option"),
        ("config = 'other.toml'", "'config' is not an option"),
        ("[run]\nsource = 'x'", "[run] is not a command's table"),
        ("[edge]\nshare = 'statistics'", "[edge] is not a command's table"),
        ("[edge.runs]\nshare = 'statistics'", "[edge.runs] is not a command's table"),
        ("[cloud.server]", "[cloud.server] is not a command's table"),
        ("[cloud.serve]\nshare = 'statistics'", "not an option of edgetta-cloud serve"),
        ("[edge.run.more]\nshare = 'statistics'", "'more' is not an option"),
        ("[edge.run]\nmax-kbps = 1\nmax_kbps = 2", "max-kbps is set twice"),
        ("[edge.run]\nshadow = 'on'", "true or false"),
        ("[edge.run]\nsource = [1]", "one number or text"),
        ("source =", "not valid TOML"),
        ("source = '\udce9'", "not UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_every_command(refusal, command, text, message):
    line = refusal(*command, text=text)
    assert "e.toml" in line
    assert message in line


def test_a_bad_value_says_where_it_came_from(refusal, monkeypatch):
    assert "e.toml: must be above 0, not nan" in refusal(*DEVICE, text="max-kbps = nan")
    assert "--mean: must be finite" in refusal(*SIMULATOR, "--mean", "nan")
    monkeypatch.setenv("EDGETTA_PRECISION", "int9")
    assert "--precision, from EDGETTA_PRECISION: invalid choice" in refusal(*SERVER)


@pytest.mark.parametrize(
    ("value", "on_device", "on_server"),
    [("int8", "int8", "auto"), ("bf16", "auto", "bf16"), ("fp32", "fp32", "fp32")],
)
def test_each_side_takes_only_its_own_precisions(parse, monkeypatch, value, on_device, on_server):
    monkeypatch.setenv("EDGETTA_PRECISION", value)
    assert filled(Settings, parse(*DEVICE)).precision == on_device
    assert parse(*SERVER).precision == parse(*SIMULATOR).precision == on_server


def test_a_record_reaches_another_process_as_flags(parse, tmp_path):
    settings = Settings(share="statistics", adapt=False, flip_average=True, max_kbps=0.5)
    assert filled(Settings, parse(*DEVICE, *as_flags(settings))) == settings
    choice = MethodChoice(name="roid", check_set=tmp_path)
    assert filled(MethodChoice, parse(*SERVER, *as_flags(choice))) == choice


@pytest.mark.parametrize(
    ("name", "value"),
    [("upload_fraction", 25), ("max_kbps", float("nan")), ("threads", 0), ("share", "stats")],
)
def test_a_program_is_held_to_the_bounds_of_the_options(name, value):
    with pytest.raises(EdgettaError, match=f"{name} must be"):
        Settings(**{name: value})


@pytest.mark.parametrize("program", [edge, cloud, sim])
def test_every_command_has_its_help(program):
    for command in program.make_parser().commands.values():
        assert all(f"--{name}" in command.format_help() for name in command.options)


def test_reading_a_file_for_every_program_imports_no_torch(tmp_path):
    (tmp_path / "e.toml").write_text("[edge.run]\n[cloud.serve]\n[sim.run]")
    arguments = ["-m", "edgetta_cloud", "status", "--server=x", "--config", tmp_path / "e.toml"]
    imports = rig.call(sys.executable, "-X", "importtime", *arguments).stderr
    assert "HOST:PORT" in imports
    assert "torch" not in imports


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [("edge", ["run"], "device.credential"), ("cloud", ["serve", "bundle"], "is not an authority")],
)
def test_both_sides_read_the_example_file(program, arguments, message):
    example = Path(__file__).parents[3] / "deploy/edgetta.toml"
    overrides = ["--source", example.parents[1] / "docs/fleet.png"] * (program == "edge")
    assert message in rig.command(program, *arguments, *overrides, "--config", example).stderr
