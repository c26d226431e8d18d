"""The bundle: a folder with everything that a device and a server must agree on."""

import copy
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import safetensors.numpy

from edgetta_shared.arrays import Floats
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.frames.preprocessing import Preprocessing
from edgetta_shared.model.norms import Layout, NormLayer, Statistics
from edgetta_shared.model.references import References
from edgetta_shared.paths import is_file

FORMAT = 1

MANIFEST = "manifest.json"
ANSWER_GRAPH = "answer.onnx"
STATISTICS_GRAPH = "statistics.onnx"
GRAPH_WEIGHTS = "graph.weights"
INT8_GRAPH = "int8.onnx"
INT8_WEIGHTS = "int8.weights"
SOURCE_NORMS = "norms.safetensors"
REFERENCES = "references.safetensors"
TORCH_WEIGHTS = "model.safetensors"
MODEL_CONFIG = "config.json"
ORIGINAL_GRAPH = "original.onnx"

DEVICE_FILES = (
    ANSWER_GRAPH,
    STATISTICS_GRAPH,
    GRAPH_WEIGHTS,
    INT8_GRAPH,
    INT8_WEIGHTS,
    SOURCE_NORMS,
)
ALL_FILES = (*DEVICE_FILES, TORCH_WEIGHTS, MODEL_CONFIG, ORIGINAL_GRAPH)

ModelKind = Literal["timm", "transformers", "torchvision", "onnx", "factory"]


class FileEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    size_bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> FileEntry:
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    format: int = FORMAT
    fingerprint: str = ""
    """The SHA-256 of all the other fields, and through `files` of the whole bundle."""
    name: str
    kind: ModelKind
    factory: str | None
    """The `module:function` that builds the torch model, or its name in torchvision."""
    gives_probabilities: bool
    """Whether the user's model does. The bundle's graphs always give logits."""
    preprocessing: Preprocessing
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    layers: Annotated[tuple[NormLayer, ...], msgspec.Meta(min_length=1)]
    clean_uncertainty: float | None
    """The source's `uncertainty` on clean images, where `prepare` was given some."""
    mirror: bool
    """Whether a mirrored frame keeps its class, as a photo does and a digit does not."""
    int8_error: float | None
    """The error that the int8 graph adds to the logits, as a share of their spread.

    None where the model has no such graph.
    """
    int8_faithful: bool
    files: dict[str, FileEntry]

    def sealed(self) -> Manifest:
        content = msgspec.json.encode(copy.replace(self, fingerprint=""), order="sorted")
        return copy.replace(self, fingerprint=hashlib.sha256(content).hexdigest())

    @property
    def model_id(self) -> str:
        """The same for all bundles of one model, whatever images they were prepared with."""
        weights = [self.files.get(name) for name in (TORCH_WEIGHTS, SOURCE_NORMS)]
        facts = msgspec.json.encode([weights, self.preprocessing, self.layers])
        return hashlib.sha256(facts).hexdigest()

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1)

    @classmethod
    def decode(cls, data: bytes) -> Manifest:
        try:
            found = msgspec.json.decode(data, type=_Versioned).format
            if found != FORMAT:
                raise EdgettaError(f"the bundle has format {found}; this edgetta reads {FORMAT}")
            manifest = msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise EdgettaError(f"the bundle's {MANIFEST} is damaged: {error}") from error
        if manifest != manifest.sealed():
            raise EdgettaError(f"the bundle's {MANIFEST} was changed after `prepare` wrote it")
        return manifest


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True, eq=False)
class Bundle:
    folder: Path
    manifest: Manifest
    layout: Layout
    source_theta: Floats
    source_statistics: Statistics
    references: References | None

    @classmethod
    def open(cls, folder: Path, files: tuple[str, ...] = DEVICE_FILES) -> Bundle:
        """Read a bundle, and check those of `files` that it should have against their hashes."""
        if not is_file(folder / MANIFEST):
            raise EdgettaError(
                f"{folder} is not a bundle: it has no {MANIFEST}. "
                "Make one with `edgetta-cloud prepare`"
            )
        manifest = Manifest.decode((folder / MANIFEST).read_bytes())
        for name in files:
            path, expected = folder / name, manifest.files.get(name)
            if expected and not is_file(path):
                raise EdgettaError(f"the bundle is incomplete: {path} is missing")
            if expected and FileEntry.of(path) != expected:
                raise EdgettaError(f"the bundle is damaged: {path} does not match its checksum")
        layout = Layout(manifest.layers)
        references = None
        if is_file(folder / REFERENCES):
            references = References.read(folder / REFERENCES, layout, len(manifest.classes))
        norms = _read_source_norms(folder, layout)
        return cls(folder.resolve(), manifest, layout, *norms, references)

    def check_unchanged(self) -> None:
        """The graphs are read again for each update, and must still be this bundle's."""
        if self.fingerprint.encode() not in (self.folder / MANIFEST).read_bytes():
            raise EdgettaError(f"the bundle in {self.folder} was replaced; restart to use it")

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def fingerprints(self) -> list[str]:
        """Its own, and then those of the same model's bundles that it replaced."""
        earlier = self.references.replaces.tobytes() if self.references else b""
        return [self.fingerprint, *re.findall("[0-9a-f]{64}", earlier.decode(errors="replace"))]


def write_source_norms(folder: Path, theta: Floats, statistics: Statistics) -> None:
    norms = {"theta": theta, "mean": statistics.mean, "variance": statistics.variance}
    (folder / SOURCE_NORMS).write_bytes(safetensors.numpy.save(norms))


def _read_source_norms(folder: Path, layout: Layout) -> tuple[Floats, Statistics]:
    try:
        norms = safetensors.numpy.load_file(folder / SOURCE_NORMS)
        theta, mean, variance = norms["theta"], norms["mean"], norms["variance"]
    except (safetensors.SafetensorError, FileNotFoundError, KeyError, TypeError) as error:
        raise EdgettaError(
            f"the bundle's {SOURCE_NORMS} is damaged: {first_line(error)}"
        ) from error
    sizes = (layout.theta_size,), (layout.statistics_size,), (layout.statistics_size,)
    if (theta.shape, mean.shape, variance.shape) != sizes:
        raise EdgettaError(f"the bundle's {SOURCE_NORMS} does not fit its table of layers")
    return theta, Statistics(mean, variance)
