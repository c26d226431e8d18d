"""The commands that give a device or an operator access, and withdraw it."""

import argparse
from pathlib import Path

from edgetta_shared.cli.options import number
from edgetta_shared.cli.parser import Parser
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import check_output
from edgetta_shared.protocol.transport import split_address

_DAYS = 5 * 365


def add_commands(parser: Parser) -> None:
    enrol = parser.add_command("enrol", _enrol, "write the one file that lets a device in")
    revoke = parser.add_command("revoke", _revoke, "put a device or an operator out, at once")
    for each in (enrol, revoke):
        each.add_argument("name", metavar="NAME", help="of the device or the operator")
        each.add_argument(
            "--authority",
            type=Path,
            required=True,
            metavar="DIR",
            help="the fleet's keys; the first enrolment makes them",
        )
    add = enrol.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the credential; keep it secret")
    add("--group", metavar="NAME", help="default: the group that it is in, or else its name")
    add("--operator", action="store_true", help="for status, reset and the like, and not a device")
    add("--server", metavar="HOST:PORT", help="stored in the file, so that its holder need not say")
    add(
        "--days",
        type=number(0.00001, 10_000),
        default=_DAYS,
        metavar="N",
        help="until it expires (default: %(default)s)",
    )


def _enrol(options: argparse.Namespace) -> None:
    from msgspec.structs import replace

    from edgetta_cloud.security.authority import RENEWAL_DAYS, Authority

    if options.server:
        split_address(options.server)
    if options.out.exists():
        raise EdgettaError(f"{options.out} exists already; remove it, or choose another --out")
    authority = Authority.open_or_create(options.authority)
    check_output(options.out)
    credential = authority.enrol(
        "operator" if options.operator else "device",
        options.name,
        options.group,
        options.days,
        lambda issued: replace(issued, server=options.server).write(options.out),
    )
    group = "" if options.operator else f", in the group {credential.group}"
    print(f"{options.out}: the {credential.role} {credential.name}{group}")
    member = authority.member(authority.record_of(credential.certificate))
    if member and member.replaces:
        print(
            f"Its earlier credential ends when this one is first used, or within {RENEWAL_DAYS} "
            "days. If that one was lost, revoke the name and enrol it again."
        )


def _revoke(options: argparse.Namespace) -> None:
    from edgetta_cloud.security.authority import Authority

    count = Authority(options.authority).revoke(options.name)
    print(f"{options.name} is revoked ({count} credential{'s' * (count > 1)})")
