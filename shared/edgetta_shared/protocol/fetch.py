"""Getting the bundle from the server."""

import itertools
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

import grpc

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import replacing_folder
from edgetta_shared.model.bundle import DEVICE_FILES, MANIFEST, REFERENCES, Bundle, Manifest
from edgetta_shared.protocol.transport import Endpoint

log = logging.getLogger("edgetta.link")

_CONNECT_TIMEOUT_S = 30.0
_CONNECT_TIMEOUT_WITH_COPY_S = 0.5
_DOWNLOAD_TIMEOUT_S = 3600.0
_MAX_MANIFEST_BYTES = 16 * 2**20
_MAX_REFERENCES_BYTES = 256 * 2**20
_MAX_BUNDLE_BYTES = 4 * 2**30


def fetch_bundle(endpoint: Endpoint, store: Path, *, hurry: bool = False) -> Bundle:
    """The server's bundle, in a folder under `store`. Without a server, the newest good copy.

    With `hurry`, a server that does not answer at once is not waited for if there is a copy.
    """
    held = _newest(store)
    request = pb.BundleRequest(
        fingerprint_held=held.fingerprint if held else "",
        references_held=held.references.digest if held and held.references else "",
    )
    try:
        with endpoint.channel() as channel:
            log.info("asking %s for its bundle", endpoint.address)
            try:
                timeout_s = _CONNECT_TIMEOUT_WITH_COPY_S if held and hurry else _CONNECT_TIMEOUT_S
                grpc.channel_ready_future(channel).result(timeout_s)
            except grpc.FutureTimeoutError:
                if held:
                    log.warning("no answer from %s; using the stored bundle", endpoint.address)
                    return held
            chunks = EdgettaStub(channel).FetchBundle(request, timeout=_DOWNLOAD_TIMEOUT_S)
            first = next(chunks, None)
            if first is None and held:
                return held
            folder = store / str(max(_numbers(store), default=0) + 1)
            with replacing_folder(folder) as fresh:
                _write(itertools.chain([first] if first else [], chunks), fresh)
                Bundle.open(fresh)
        return Bundle.open(folder, files=())
    except grpc.RpcError as error:
        reason = endpoint.describe(error)
    except OSError as error:
        reason = str(error)
    if held is None:
        raise EdgettaError(f"cannot fetch the bundle from {endpoint.address}: {reason}")
    log.warning("cannot fetch from %s (%s); using the stored bundle", endpoint.address, reason)
    return held


def drop_other_bundles(store: Path, kept: Bundle) -> None:
    """Older bundles, and downloads that were cut short."""
    for folder in store.iterdir():
        if folder.resolve() != kept.folder:
            shutil.rmtree(folder, ignore_errors=True)


def _numbers(store: Path) -> list[int]:
    return [int(path.name) for path in store.glob("*") if path.name.isdecimal()]


def _newest(store: Path) -> Bundle | None:
    for number in sorted(_numbers(store), reverse=True):
        try:
            return Bundle.open(store / str(number))
        except (EdgettaError, OSError) as error:
            log.warning("passing over a stored bundle: %s", error)
    return None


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
            limits[REFERENCES] = _MAX_REFERENCES_BYTES
            if sum(map(abs, limits.values())) > _MAX_BUNDLE_BYTES:
                raise EdgettaError(f"the bundle is over {_MAX_BUNDLE_BYTES // 2**30} GiB")
