import copy
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.frames.images import list_images
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.frames.preprocessing import Frame, Preprocessing

FIT = Preprocessing(32, 32, 0.875, "bilinear", (0.5,) * 3, (0.5,) * 3)
WHOLE = copy.replace(FIT, crop_fraction=1)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def gap(first, second):
    return np.abs(FIT.frame(first).pixels.astype(int) - FIT.frame(second).pixels).max()


def test_a_frame_of_the_models_size_is_untouched_without_a_crop():
    pixels = random_pictures(8, 24, 40)[-1]
    whole = Preprocessing(24, 40, 1.0, "bicubic", (0.5,), (0.5,))
    assert np.array_equal(whole.frame(pixels).pixels, pixels)


def test_the_crop_keeps_the_middle():
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[2:62, 34:94] = 200
    assert (FIT.frame(pixels).pixels == 200).all()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "PPM"])
def test_formats_give_the_same_pixels(photo, kind):
    assert gap(saved(photo, kind, lossless=True), photo) == 0


def test_paths_and_arrays_give_the_same_pixels(photo, tmp_path):
    photo.save(tmp_path / "é x.PNG")
    assert gap(tmp_path / "é x.PNG", photo) == gap(np.asarray(photo), photo) == 0


@pytest.mark.parametrize(("kind", "most_gap"), [("PNG", 0), ("TIFF", 0), ("JPEG", 8)])
def test_exif_rotation_is_applied(photo, kind, most_gap):
    exif, stored = Image.Exif(), photo.transpose(Image.Transpose.ROTATE_90)
    exif[0x0112] = 6
    options = {"quality": 100, "subsampling": 0} if kind == "JPEG" else {}
    assert gap(saved(stored, kind, exif=exif, **options), photo) <= most_gap


def test_what_is_transparent_is_white(photo):
    photo.putalpha(0)
    assert (FIT.frame(saved(photo, "PNG")).pixels == 255).all()


def test_other_modes_give_the_plain_picture(photo):
    grey = photo.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert gap(saved(deep, "PNG"), grey) == 0
    assert gap(saved(photo.convert("RGBA"), "PNG"), photo) == 0
    assert gap(saved(photo.convert("CMYK"), "TIFF"), photo) == 0
    assert gap(saved(photo.quantize(), "PNG"), photo.quantize().convert("RGB")) == 0


@pytest.mark.parametrize(
    ("kind", "dtype", "scale"),
    [
        ("TIFF", "f4", 1 / 255),
        ("TIFF", "f4", 1),
        ("TIFF", "i4", 1),
        ("TIFF", "i4", 257),
        ("TIFF", "u2", 257),
        ("PPM", "u2", 257),
    ],
)
def test_deep_grey_gives_the_plain_picture(photo, kind, dtype, scale):
    grey = photo.convert("L")
    assert gap(saved(Image.fromarray(np.asarray(grey, dtype) * scale), kind), grey) == 0


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f4", -1, 1), ("f4", 18.5, 36.6), ("f4", 0, np.nan), ("i4", 0, 4095), ("i4", 0, 2**30)],
)
def test_deep_grey_on_an_unknown_scale_is_refused_with_its_range(dtype, low, high):
    data = saved(Image.fromarray(np.array([[low, high]], dtype)), "TIFF")
    with pytest.raises(FrameError, match=re.escape(f"to {high:g}, which does not say")):
        FIT.frame(data)


def test_a_tiff_of_32_bit_colour_is_refused_by_name(photo):
    data = saved(photo, "TIFF").replace(b"\x08\0" * 3, b"\x20\0" * 3, 1)
    with pytest.raises(FrameError, match="32-bit colour"):
        FIT.frame(data)


@pytest.mark.parametrize("size", [(32, 32), (40, 36), (640, 480), (1, 1)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_server_gets_the_pixels_that_the_device_saw(photo, size, kind):
    frame = FIT.frame(saved(photo.resize(size), kind))
    assert np.array_equal(FIT.sample_pixels(frame.encode()), frame.pixels)


@pytest.mark.parametrize(("height", "width"), [(16, 16), (24, 300), (224, 224)])
def test_noise_of_any_shape_goes_whole_and_within_the_limit_on_a_sample(height, width):
    fit = copy.replace(FIT, height=height, width=width, crop_fraction=1)
    noise = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    encoded = fit.frame(noise).encode()
    assert len(encoded) <= 4 * height * width + 1024
    assert np.array_equal(fit.sample_pixels(encoded), noise)


def test_a_sample_of_another_kind_or_size_is_refused_unopened(photo, monkeypatch):
    small = photo.resize((32, 32))
    samples = [saved(small, "TIFF"), saved(small, "WEBP"), saved(photo, "WEBP", lossless=True), b""]
    monkeypatch.delattr(Image, "open")
    for sample in samples:
        with pytest.raises(FrameError, match="a sample is"):
            FIT.sample_pixels(sample)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {}), ("RGB", {"quality": 90, "subsampling": 0}), ("L", {})]
)
def test_a_bare_jpeg_of_the_models_size_is_sent_as_it_is(photo, mode, options):
    data = saved(photo.resize((32, 32)).convert(mode), "JPEG", **options)
    assert WHOLE.frame(data).encode() == data
    assert np.array_equal(WHOLE.sample_pixels(data), WHOLE.frame(data).pixels)


@pytest.mark.parametrize(
    ("fit", "size"),
    [
        (FIT, (32, 32)),
        (WHOLE, (64, 32)),
        (WHOLE, (48, 48)),
        (copy.replace(WHOLE, height=24, width=24), (24, 24)),
    ],
    ids=["cropped", "wider", "larger", "blocks overhang"],
)
def test_a_jpeg_with_more_pixels_than_the_model_saw_stays_but_is_still_taken(photo, fit, size):
    data = saved(photo.resize(size), "JPEG")
    frame = fit.frame(data)
    assert frame.encode() == Frame(frame.pixels).encode()
    assert np.array_equal(fit.sample_pixels(data), frame.pixels)


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def before(marker, extra):
    return lambda data: (extra + marker).join(data.rsplit(marker, 1))


SCAN, END = b"\xff\xda", b"\xff\xd9"
EXTRAS = {
    "exif": before(SCAN, segment(0xE1, b"Exif\0\0secret")),
    "comment": before(SCAN, segment(0xFE, b"secret")),
    "second APP0": before(SCAN, segment(0xE0, b"secret")),
    "bytes between segments": before(SCAN, b"secret"),
    "unused quantisation table": before(SCAN, segment(0xDB, b"\3" + b"secret".ljust(64))),
    "replaced table": before(b"\xff\xdb", segment(0xDB, b"\1" + b"secret".ljust(64))),
    "unused Huffman table": before(SCAN, segment(0xC4, b"\x13\0\0\6" + bytes(13) + b"secret")),
    "comment after the scan": before(END, segment(0xFE, b"secret")),
    "APP1 after the scan": before(END, segment(0xE1, b"secret")),
    "padding after the scan": before(END, b"secret"),
    "trailer": lambda data: data + b"secret",
    "trailer with an end": lambda data: data + b"secret" + END,
}


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_nothing_but_the_picture_is_uploaded(photo, extra, progressive):
    bare = saved(photo.resize((32, 32)), "JPEG", progressive=progressive)
    data = EXTRAS[extra](bare)
    sample = WHOLE.frame(data).encode()
    assert b"secret" in data and b"secret" not in sample
    assert np.array_equal(WHOLE.sample_pixels(sample), WHOLE.frame(bare).pixels)


def test_a_huge_image_is_refused_before_it_is_decoded():
    with pytest.raises(FrameError, match="the limit is"):
        FIT.frame(saved(Image.new("1", (9000, 9000)), "PNG")[:100])


@pytest.mark.parametrize("bad", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), None, b""])
def test_what_is_not_an_image_is_named(bad):
    with pytest.raises(FrameError):
        FIT.frame(bad)


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF"]),
    st.integers(0, 400),
    st.binary(),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_a_frame_or_a_frame_error(kind, at, junk):
    data = saved(Image.fromarray(random_pictures(1, 24, 24)[0]), kind)
    try:
        frame = FIT.frame(data[:at] + junk + data[at + 4 :])
    except FrameError:
        return
    assert frame.pixels.shape == (32, 32, 3)


def test_folders_are_read_in_name_order_without_stray_files(tmp_path):
    for name in ("b.JPG", "a/z.png", "._b.JPG", ".DS_Store", ".cache/x.png", "labels.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a/z.png", tmp_path / "b.JPG"]
    with pytest.raises(EdgettaError, match="not a folder"):
        list_images(tmp_path / "missing")


@pytest.mark.parametrize(
    "names",
    [
        ["shot.jpg", "shot1.jpg", "shot2.jpg", "shot10.jpg"],
        ["day2/9.png", "day2/10.png", "day10/1.png"],
        ["0009.jpg", "0010.jpg", "2026-01-31_23.59.jpg", "2026-02-01_00.00.jpg"],
    ],
)
def test_numbers_in_names_are_in_their_order(tmp_path, names):
    for name in reversed(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / name for name in names]


def test_a_folders_files_are_read_or_named(photo, tmp_path, caplog):
    grey, read = photo.convert("L"), [tmp_path / name for name in ("a.gif", "b.avif", "c.pgm")]
    for path in read:
        grey.save(path, quality=100)
    for name in ("d.HEIC", "e.cr2", "frame7", "notes.txt", "Thumbs.db"):
        (tmp_path / name).touch()
    assert list_images(tmp_path) == read
    assert max(gap(path, grey) for path in read) <= 2
    (message,) = caplog.messages
    assert re.search(r"left out 3 .*d\.HEIC, .*e\.cr2, .*frame7$", message)
