import copy
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.frames.images import list_images
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.frames.preprocessing import Preprocessing

FIT = Preprocessing(32, 32, 0.875, "bilinear", (0.5,) * 3, (0.5,) * 3)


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


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP"])
def test_formats_give_the_same_pixels(photo, kind):
    assert gap(saved(photo, kind, lossless=True), photo) == 0


def test_paths_and_arrays_give_the_same_pixels(photo, tmp_path):
    photo.save(tmp_path / "é x.PNG")
    assert gap(tmp_path / "é x.PNG", photo) == gap(np.asarray(photo), photo) == 0


def test_exif_rotation_is_applied(photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert gap(saved(photo.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif), photo) == 0


def test_other_modes_give_the_plain_picture(photo):
    grey = photo.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert gap(saved(deep, "PNG"), grey) == 0
    assert gap(saved(photo.convert("RGBA"), "PNG"), photo) == 0
    assert gap(saved(photo.convert("CMYK"), "TIFF"), photo) == 0
    assert gap(saved(photo.quantize(), "PNG"), photo.quantize().convert("RGB")) == 0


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


def test_a_small_bare_jpeg_is_sent_as_it_is(photo):
    data = saved(photo.resize((32, 32)), "JPEG")
    assert FIT.frame(data).encode() == data


def test_no_metadata_is_uploaded(photo):
    small, exif = photo.resize((32, 32)), Image.Exif()
    exif[0x010F] = "secret"
    for data in (
        saved(small, "JPEG", exif=exif),
        saved(small, "JPEG", comment="secret"),
        saved(small, "JPEG") + b"secret\xff\xd9",
    ):
        assert b"secret" in data
        assert b"secret" not in FIT.frame(data).encode()


def test_a_huge_image_is_refused_before_it_is_decoded():
    with pytest.raises(FrameError, match="the limit is"):
        FIT.frame(saved(Image.new("1", (9000, 9000)), "PNG"))


@pytest.mark.parametrize("bad", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), None, b""])
def test_what_is_not_an_image_is_named(bad):
    with pytest.raises(FrameError):
        FIT.frame(bad)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "TIFF"]), st.integers(0, 400), st.binary())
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
