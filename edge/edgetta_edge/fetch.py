"""Getting the bundle from the server."""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path

import grpc

from edgetta_edge.link import describe
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.bundle import DEVICE_FILES, MANIFEST, Bundle, Manifest
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import replacing_folder
from edgetta_shared.transport import CHANNEL_OPTIONS

log = logging.getLogger("edgetta.link")

_CONNECT_TIMEOUT_S = 30.0
_CONNECT_TIMEOUT_WITH_COPY_S = 1.0
_DOWNLOAD_TIMEOUT_S = 3600.0
_MAX_MANIFEST_BYTES = 16 * 2**20
_MAX_BUNDLE_BYTES = 4 * 2**30


def fetch_bundle(address: str, folder: Path) -> Bundle:
    """Bring the copy in `folder` up to date. Without a server, a good copy serves as it is."""
    try:
        held = Bundle.open(folder)
    except EdgettaError:
        held = None
    timeout_s = _CONNECT_TIMEOUT_WITH_COPY_S if held else _CONNECT_TIMEOUT_S
    request = pb.BundleRequest(fingerprint_held=held.fingerprint if held else "")
    try:
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            log.info("asking %s for its bundle", address)
            grpc.channel_ready_future(channel).result(timeout_s)
            chunks = EdgettaStub(channel).FetchBundle(request, timeout=_DOWNLOAD_TIMEOUT_S)
            first = next(chunks, None)
            if first is None and held:
                return held
            with replacing_folder(folder) as fresh:
                _write(itertools.chain([first] if first else [], chunks), fresh)
                Bundle.open(fresh)
        return Bundle.open(folder)
    except grpc.FutureTimeoutError:
        reason = f"no answer in {timeout_s:g} s"
    except grpc.RpcError as error:
        reason = describe(error)
    if held is None:
        raise EdgettaError(f"cannot fetch the bundle from {address}: {reason}")
    log.warning("cannot reach %s (%s); starting from the stored bundle", address, reason)
    return held


def _write(chunks: Iterable[pb.BundleChunk], folder: Path) -> None:
    """Write no file that a device does not need, and no more of it than the manifest says."""
    limits = {MANIFEST: _MAX_MANIFEST_BYTES}
    for name, parts in itertools.groupby(chunks, lambda chunk: chunk.file):
        if name not in limits:
            raise EdgettaError(f"the server sent an unexpected file, {name[:80]!r}")
        limit = limits.pop(name)
        with (folder / name).open("wb") as file:
            for part in parts:
                if file.tell() + len(part.data) > limit:
                    raise EdgettaError(f"the server sent more than {limit:,} bytes of {name}")
                file.write(part.data)
        if name == MANIFEST:
            files = Manifest.decode((folder / name).read_bytes()).files
            limits = {each: files[each].size_bytes for each in DEVICE_FILES if each in files}
            if sum(map(abs, limits.values())) > _MAX_BUNDLE_BYTES:
                raise EdgettaError(f"the bundle is over {_MAX_BUNDLE_BYTES // 2**30} GiB")
