"""`bench.py field`. torch takes seconds to import, so the action imports it."""

import argparse
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from edgetta_cloud.cli.main import add_hardware_options, set_up_hardware
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_shared.cli.options import filled, fraction, whole
from edgetta_shared.cli.parser import Parser
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import write_output
from edgetta_sim.runners.arms import ARM_HELP, Arm, Timing


def add_field_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="holds field/ and cifar10/")
    add("--models", type=Path, required=True, metavar="DIR", help="holds TASK.bundle for each")
    add("--out", type=Path, default=Path("out/field.json"), help="default: %(default)s")
    add("--arms", nargs="*", default=[MethodChoice.name], metavar="ARM", help=ARM_HELP)
    add(
        "--streams",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="such as street/dusk, 'objects/*' or 'cifar10/haze/*'; default: all",
    )
    add(
        "--shares",
        nargs="+",
        type=fraction,
        default=[0.9, 0.5, 0.1],
        metavar="N",
        help="of the leading class; default: 0.9, 0.5 and 0.1, which is an even mix",
    )
    add("--leaders", nargs="+", default=[], metavar="CLASS", help="default: each class in turn")
    add("--seeds", nargs="+", type=whole(0), default=[0], metavar="N", help="default: 0")
    add("--shuffle", action="store_true", help="play the field streams in a random order")
    add("--processes", action="store_true", help="run the real commands, in real time")
    add("--beside", nargs="+", type=Path, default=[], metavar="FILE", help="earlier runs to show")
    parser.add_record(Timing)
    add_hardware_options(parser)
    parser.set_defaults(action=_field)


def _field(options: argparse.Namespace) -> None:
    arms, timing = list(map(Arm.parse, options.arms)), filled(Timing, options)
    if options.processes:
        timing.check_real_time()
    hardware = set_up_hardware(options)
    from edgetta_sim.bench.field import FieldSuite
    from edgetta_sim.bench.field_streams import SHUFFLED, recorded_streams, skewed_streams
    from edgetta_sim.bench.field_tables import Run, stream_table, summary_table

    known = {
        stream.name.removesuffix(SHUFFLED): stream
        for streams in (
            recorded_streams(options.data, options.shuffle),
            skewed_streams(options.data, options.shares, options.leaders),
        )
        for stream in streams
    }
    for pattern in options.streams:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise EdgettaError(f"no stream in {options.data} matches {pattern!r}")
    chosen = [known[name] for name in known if any(fnmatchcase(name, p) for p in options.streams)]
    earlier: list[Run] = []
    for path in options.beside:
        try:
            earlier += msgspec.json.decode(path.read_bytes(), type=list[Run])
        except msgspec.DecodeError as error:
            raise EdgettaError(f"{path} is not the --out of a field run: {error}") from error

    options.out.parent.mkdir(parents=True, exist_ok=True)
    logs = options.out.parent if options.processes else None
    suite = FieldSuite(options.models, arms, options.seeds, hardware, timing, logs)
    # Where --out is also among --beside, it keeps what it held.
    kept = earlier if options.out.resolve() in map(Path.resolve, options.beside) else []
    runs: list[Run] = []
    for run in suite.run(chosen if arms else []):
        runs.append(run)
        write_output(options.out, msgspec.json.format(msgspec.json.encode(kept + runs)))
    newest = list({(run.stream, run.arm, run.seed): run for run in earlier + runs}.values())
    print(f"{stream_table(newest)}\n\n{summary_table(newest)}")
