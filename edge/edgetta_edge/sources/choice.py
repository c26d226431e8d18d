"""Opening the source that `--source` names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgetta_edge.sources.base import Drops, Named
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.images import decoding, is_image, list_images, open_image, read_file
from edgetta_shared.paths import is_file, is_folder

SOURCE_HELP = (
    "a folder, an image or a video file; webcam:N; an rtsp:// URL; tcp://HOST:PORT, to bind for an "
    "imagezmq REQ/REP sender; or sub+tcp://HOST:PORT, to subscribe to a PUB/SUB one"
)


@contextmanager
def open_source(source: str, insecure: bool, drops: Drops) -> Iterator[Iterable[Named]]:
    path = Path(source)
    if source.startswith(("tcp://", "sub+tcp://")):
        from edgetta_edge.sources.imagezmq import receiving

        with receiving(source, insecure, drops) as frames:
            yield frames
    elif source.startswith(("webcam:", "/dev/video", "rtsp://", "rtsps://")):
        from edgetta_edge.sources.video import watching

        with watching(source, drops) as frames:
            yield frames
    elif "://" in source:
        raise EdgettaError(
            f"cannot read {source.partition('://')[0]}://; a source is {SOURCE_HELP}"
        )
    elif is_folder(path):
        yield [(file.relative_to(path).as_posix(), file) for file in list_images(path)]
    elif not is_file(path):
        raise EdgettaError(f"{source} is not a folder or a file")
    elif is_image(path) and not _is_animation(path):
        yield [(path.name, path)]
    else:
        from edgetta_edge.sources.video import playing

        with playing(path) as frames:
            yield frames


def _is_animation(path: Path) -> bool:
    if path.suffix.lower() not in (".gif", ".avif"):
        return False
    with decoding():
        return getattr(open_image(read_file(path)), "is_animated", False)
