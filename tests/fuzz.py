"""Fuzz one decoder, under a memory cap: python tests/fuzz.py TARGET BUNDLE SECONDS

It needs `pip install atheris`. A decoder may raise `EdgettaError`, and nothing else.
"""

import contextlib
import hashlib
import io
import json
import resource
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

TARGETS = ("messages", "bundles", "state", "frames")
_MEMORY_CAP = 3 * 2**30


def target(name, bundle, scratch):
    """A function that decodes bytes, and some sound inputs for it."""
    import msgspec
    import numpy as np
    from google.protobuf.message import DecodeError
    from PIL import Image

    from edgetta_edge.sources.imagezmq import decode_frame
    from edgetta_proto.v1 import edgetta_pb2 as pb
    from edgetta_shared.errors import EdgettaError
    from edgetta_shared.frames.pictures import random_pictures
    from edgetta_shared.model.bundle import MANIFEST, SOURCE_NORMS, Bundle, Manifest
    from edgetta_shared.protocol import messages as m
    from edgetta_shared.protocol.wire import Wire
    from edgetta_shared.signals.condition import Condition
    from edgetta_shared.signals.pixel_measures import pixel_measures
    from edgetta_shared.state.checkpoints import (
        Checkpoint,
        Learned,
        Observed,
        decode_checkpoint,
        encode_checkpoint,
    )

    wire, preprocessing = Wire(bundle), bundle.manifest.preprocessing
    pixels = random_pictures(1, preprocessing.height, preprocessing.width)[0]
    condition = Condition.of(pixel_measures(pixels)[None])
    statistics = replace(bundle.source_statistics, frames=16)
    snapshot = m.Snapshot(1, 0, m.Adaptation(condition, bundle.source_theta, statistics, 1, 0.5))
    decisions = (m.Decision("hold", "why"),)

    def saved(kind, mode="RGB"):
        exif, buffer = Image.Exif(), io.BytesIO()
        exif[0x0112] = 6
        Image.fromarray(pixels).convert(mode).save(buffer, kind, exif=exif)
        return buffer.getvalue()

    def messages(data):
        with contextlib.suppress(DecodeError, EdgettaError):  # gRPC itself refuses the first
            wire.decode_down(pb.Down.FromString(data))
        with contextlib.suppress(DecodeError):
            if isinstance(message := wire.decode_up(pb.Up.FromString(data)), m.Sample):
                message.condition.fits(pixel_measures(preprocessing.sample_pixels(message.image)))

    def bundles(data):
        """Past the checksums, which a hostile sender could mend."""
        manifest, _, norms = data.partition(b"\0")
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            manifest = msgspec.json.decode(manifest, type=Manifest).sealed().encode()
        (scratch / MANIFEST).write_bytes(manifest)
        (scratch / SOURCE_NORMS).write_bytes(norms)
        Wire(Bundle.open(scratch, files=()))

    def frames(data):
        image = decode_frame(data.split(b"\n", 1))[1] if data.startswith(b"{") else data
        pixel_measures(preprocessing.frame(image, "bgr").pixels)

    if name == "messages":
        ups = [m.Hello("f", "d", "g"), m.Alarm(0, "why"), m.Report(1, 1, "cloud", 1.0, decisions)]
        ups += [m.Moments(0, condition, statistics)]
        lossless = preprocessing.frame(saved("PNG")).encode()
        ups += [m.Sample(0, condition, each) for each in (saved("JPEG"), lossless)]
        encoded = [*map(wire.encode_up, ups), *map(wire.encode_down, (snapshot, m.Credit(1, 1)))]
        decode, seeds = messages, [each.SerializeToString() for each in encoded]
    elif name == "bundles":
        parts = [(bundle.folder / file).read_bytes() for file in (MANIFEST, SOURCE_NORMS)]
        decode, seeds = bundles, [b"\0".join(parts)]
    elif name == "state":
        checkpoint = Checkpoint(1, 0, Learned((snapshot,)), observed=Observed(decisions))
        seeds = [encode_checkpoint(checkpoint, wire)[32:]]

        def decode(data):
            decode_checkpoint(hashlib.sha256(data).digest() + data, wire)
    else:
        header = json.dumps({"msg": "camera", "dtype": "uint8", "shape": [16, 16, 3]}).encode()
        seeds = [saved(kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")]
        seeds += [saved("PNG", "P"), saved("PNG", "LA"), saved("TIFF", "I"), saved("JPEG", "CMYK")]
        seeds += [header + b"\n" + np.ascontiguousarray(pixels[:16, :16]).tobytes()]
        decode = frames

    def attempt(data):
        with contextlib.suppress(EdgettaError), warnings.catch_warnings(action="ignore"):
            decode(data)

    decode(seeds[0])
    return attempt, seeds


def main(name, folder, seconds):
    import atheris

    with atheris.instrument_imports(include=["edgetta_shared", "edgetta_edge", "PIL"]):
        from edgetta_shared.model.bundle import Bundle

        scratch = tempfile.TemporaryDirectory(prefix="fuzz-")
        attempt, seeds = target(name, Bundle.open(Path(folder)), Path(scratch.name))
    (corpus := Path(scratch.name, "corpus")).mkdir()
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    atheris.Setup([__file__, str(corpus), f"-max_total_time={seconds}", "-timeout=30"], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
