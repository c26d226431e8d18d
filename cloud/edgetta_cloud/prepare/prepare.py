"""Turning a model into a bundle."""

import copy
import logging
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from edgetta_cloud.data.sampling import sample_frames
from edgetta_cloud.methods import augment
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.layers import find_layers, make_adaptable
from edgetta_cloud.model.loaded_model import LoadedModel, LogOf
from edgetta_cloud.model.loading import load_model
from edgetta_cloud.model.network import Network, to_numpy
from edgetta_cloud.model.onnx.onnx_model import OnnxModel
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.model.pixel_model import PixelModel
from edgetta_cloud.model.preprocessing import choose_preprocessing
from edgetta_cloud.prepare import int8_calibration as int8
from edgetta_cloud.prepare.graphs import write_graphs
from edgetta_cloud.prepare.parity import check_parity
from edgetta_cloud.prepare.references import summarise
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.files import read_text, replacing_folder
from edgetta_shared.frames.images import list_images
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.model import bundle as bundles
from edgetta_shared.model.bundle import Bundle, FileEntry, Manifest
from edgetta_shared.protocol.transport import MAX_MESSAGE_BYTES
from edgetta_shared.signals.entropy import softmax, uncertainty

log = logging.getLogger("edgetta.prepare")

_TRIAL_FRAMES = 8
_CALIBRATION_FRAMES = 256
_LEAST_FOLDED_FRAMES = 16
_LEAST_PHOTO_SIDE = 128
_MIRROR_AGREEMENT = 0.75


def prepare(model_options: ModelOptions, out: Path) -> Bundle:
    """Write the bundle to `out` if it passes every check, and leave `out` alone if not."""
    _check_destination(out)
    paths = list_images(model_options.images) if model_options.images else []
    loaded = load_model(model_options.model, model_options.weights, model_options.input_size)
    preprocessing = choose_preprocessing(loaded, model_options)
    clean = sample_frames(preprocessing, paths, _CALIBRATION_FRAMES)[0] if paths else None
    model = PixelModel(loaded.module, preprocessing).eval()
    made_up = random_pictures(2 * int8.FRAMES, preprocessing.height, preprocessing.width)
    pixels = made_up[:_TRIAL_FRAMES]
    original = _checked_logits(model, pixels)
    module = loaded.module
    if isinstance(module, OnnxModel) and module.needs_images:
        _find_statistics(module, model, clean)
    if gives_probabilities := bool(
        original.min() >= 0 and np.allclose(original.sum(1), 1, 0, 1e-4)
    ):
        module = LogOf(module)
        model = PixelModel(module, preprocessing).eval()
        original = _checked_logits(model, pixels)
    classes = _class_names(loaded, model_options.classes, original.shape[1])

    make_adaptable(module)
    layout = find_layers(module, lambda: model(torch.tensor(pixels[:2])))
    if 4 * (layout.theta_size + 2 * layout.statistics_size) > MAX_MESSAGE_BYTES - 1024:
        raise EdgettaError("the normalisation layers are too large to send in one snapshot")
    clean_uncertainty, mirror = None, loaded.is_imagenet(len(classes))
    if clean is not None:
        clean_uncertainty, mirror = _calibrate(model, clean)
    frames = made_up if clean is None or len(clean) < len(made_up) else clean
    real = frames is clean
    for_ranges, for_error = np.split(frames[: len(made_up)], 2)

    with replacing_folder(out) as folder:
        log.info(
            "exporting %s, with %d normalisation layers", model_options.model, len(layout.layers)
        )
        graph = write_graphs(model, layout, torch.tensor(pixels[:2]), folder)
        has_int8 = int8.write_int8_graph(graph, layout, for_ranges, real, folder)
        state = {name: value.contiguous().clone() for name, value in module.state_dict().items()}
        (folder / bundles.TORCH_WEIGHTS).write_bytes(safetensors.torch.save(state))
        for name, data in loaded.files.items():
            (folder / name).write_bytes(data)
        network = Network(module, preprocessing, layout, Hardware())
        bundles.write_source_norms(
            folder, to_numpy(network.source_theta), network.source_statistics
        )
        manifest = Manifest(
            name=Path(model_options.model).resolve().name
            if Path(model_options.model).exists()
            else model_options.model,
            kind=loaded.kind,
            factory=loaded.factory,
            gives_probabilities=gives_probabilities,
            preprocessing=preprocessing,
            classes=tuple(classes),
            layers=layout.layers,
            clean_uncertainty=clean_uncertainty,
            mirror=mirror if model_options.mirror is None else model_options.mirror,
            int8_error=None,
            int8_faithful=False,
            files={path.name: FileEntry.of(path) for path in sorted(folder.iterdir())},
        )
        (folder / bundles.MANIFEST).write_bytes(manifest.sealed().encode())
        # Check what a server will load, and not what is in memory now.
        written = Bundle.open(folder)
        check_parity(written, Network.load(written, Hardware()), pixels, original)
        if has_int8:
            error, faithful = int8.measure_int8(written, for_error, real)
            manifest = copy.replace(manifest, int8_error=error, int8_faithful=faithful)
            (folder / bundles.MANIFEST).write_bytes(manifest.sealed().encode())
        if paths and layout.batch_layers:
            earlier = _earlier_bundles(out, manifest)
            threads = torch.get_num_threads()
            found = summarise(Bundle.open(folder), paths, network.epsilon(), earlier, threads)
            (folder / bundles.REFERENCES).write_bytes(found.encode())
    return Bundle.open(out)


def _earlier_bundles(out: Path, manifest: Manifest) -> list[str]:
    """The fingerprints under which groups may have learned for the bundle that is replaced."""
    try:
        old = Bundle.open(out, files=())
    except EdgettaError:
        return []
    if old.manifest.model_id != manifest.model_id:
        return []
    return [each for each in old.fingerprints if each != manifest.sealed().fingerprint]


def _check_destination(out: Path) -> None:
    """Only a bundle is ever replaced, and only one that holds nothing else."""
    if not out.exists():
        return
    names = {path.name for path in out.iterdir()} - {".DS_Store"}
    known = {bundles.MANIFEST, bundles.REFERENCES, *bundles.ALL_FILES}
    if names and not {bundles.MANIFEST, bundles.ANSWER_GRAPH} <= names <= known:
        raise EdgettaError(f"{out} holds files that are not part of a bundle; choose another --out")
    if out.samefile(Path.cwd()):
        raise EdgettaError("--out cannot be the current folder")


def _checked_logits(model: PixelModel, pixels: Pixels) -> Floats:
    try:
        output = model(torch.tensor(pixels, dtype=torch.float32, requires_grad=True))
    except Exception as error:  # the user's own code
        raise EdgettaError(
            f"the model fails on {model.channels}-channel frames of {pixels.shape[1]} x "
            f"{pixels.shape[2]} ({first_line(error)}). Check --input-size, --mean and --std"
        ) from error
    if not isinstance(output, torch.Tensor):
        raise EdgettaError(f"the model returns a {type(output).__name__}, not a tensor of logits")
    if output.ndim != 2 or len(output) != len(pixels) or output.shape[1] < 2:
        raise EdgettaError(
            f"the model is not a single-label classifier: for {len(pixels)} frames its output has "
            f"shape {tuple(output.shape)}, and not ({len(pixels)}, classes) with 2 classes or more"
        )
    if not output.isfinite().all():
        raise EdgettaError("the model's output is not finite")
    if type(output.grad_fn).__name__.startswith("Sigmoid"):
        raise EdgettaError(
            "the model ends in a sigmoid, so it is not a single-label classifier: "
            "it scores each class on its own"
        )
    return to_numpy(output)


def _find_statistics(folded: OnnxModel, model: PixelModel, clean: Pixels | None) -> None:
    if clean is None or len(clean) < _LEAST_FOLDED_FRAMES:
        raise EdgettaError(
            "the graph's BatchNorm is folded into its convolutions, so its statistics must be "
            f"measured: give --images, with {_LEAST_FOLDED_FRAMES} or more varied, clean images"
        )
    pixels = torch.tensor(clean[: len(clean) // 8 * 8])
    if min(clean.shape[1:3]) >= _LEAST_PHOTO_SIDE:
        # Whole frames are sharper than the crops that set the lost statistics. Renormalising
        # blurred frames to theirs would magnify the fine detail too much.
        pixels = augment.zoomed(pixels, np.random.default_rng(0))
    folded.calibrate(lambda: [model(batch) for batch in pixels.split(8)])


def _class_names(loaded: LoadedModel, file: Path | None, count: int) -> list[str]:
    if file is None:
        return loaded.class_names(count)
    names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    if len(names) != count:
        raise EdgettaError(f"{file} names {len(names)} classes, and the model has {count}")
    return names


def _calibrate(model: PixelModel, clean: Pixels) -> tuple[float, bool]:
    """The source's uncertainty on clean frames, and whether it answers mirrored ones alike."""
    logits = [to_numpy(model(torch.tensor(np.stack([each, each[:, ::-1]])))) for each in clean]
    plain, mirrored = np.array(logits).transpose(1, 0, 2)
    agreement = np.mean(plain.argmax(axis=1) == mirrored.argmax(axis=1))
    return round(uncertainty(softmax(plain)), 4), bool(agreement >= _MIRROR_AGREEMENT)
