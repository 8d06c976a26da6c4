import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from replens.core.errors import UnreadableImageError
from replens.datasets import load_dataset
from tests.datasets.layouts import picture

RAMP = np.tile(np.arange(256), (4, 1))


def encoded(image, kind, **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decode(data):
    return load_dataset([data]).images.open(0)


def pixels(data):
    image = decode(data)
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def test_ordinary_photos_equal_pillows_from_several_threads(shared):
    data = load_dataset(shared / "photos")
    rows = range(0, len(data), 10)
    with ThreadPoolExecutor(4) as pool:
        for row, image in zip(rows, pool.map(data.images.open, rows), strict=True):
            assert image.tobytes() == Image.open(shared / "photos" / data.ids[row]).convert("RGB").tobytes()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_oriented_photo_is_its_upright_twin(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture(1).crop((0, 0, 32, 20)), kind, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(data))))
    assert expected.shape[:2] == ((20, 32) if orientation < 5 else (32, 20))
    assert np.array_equal(pixels(data), expected)
    assert np.array_equal(decode(Image.open(BytesIO(data))), expected)
    assert np.array_equal(decode(decode(data)), expected)


def test_the_eight_real_orientations_agree(shared):
    first, *others = (pixels(str(file)) for file in sorted((shared / "awkward/exif").glob("*.jpg")))
    assert len(others) == 7
    assert all(np.abs(other - first).mean() < 4 for other in others)


def test_damaged_exif_does_not_spoil_the_pixels():
    assert np.array_equal(pixels(encoded(picture(0), "PNG", exif=b"Exif\0\0nonsense")), picture(0))


def test_pngsuite_matches_opencv_over_white(shared):
    files = sorted((shared / "awkward/pngsuite").glob("*.png"))
    assert len(files) == 39
    for file in files:
        raw = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        values = np.atleast_3d(raw) / np.iinfo(raw.dtype).max
        alpha = values[..., 3:] if values.shape[2] == 4 else 1
        expected = 255 * (values[..., 2::-1] * alpha + 1 - alpha)
        if file.name == "tbbn0g04.png":  # OpenCV ignores a grey image's clear value, which here is its corner's
            expected = np.where(expected == expected[0, 0], 255, expected)
        assert np.abs(pixels(str(file)) - expected).max() <= 2, file.name


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("colour", [False, True])
def test_a_deep_gradient_survives(suffix, bits, colour):
    expected = np.stack([RAMP, RAMP // 2, 255 - RAMP] if colour else [RAMP] * 3, axis=2)
    stored = (expected[..., ::-1] if colour else RAMP).astype(np.uint16) << (bits - 8)
    assert np.array_equal(pixels(cv2.imencode(suffix, stored)[1].tobytes()), expected)


@pytest.mark.parametrize("values", [RAMP / np.float32(255), RAMP * 7.5 - 300, (RAMP * 1000 - 5).astype(np.int32)])
def test_float_and_signed_tiffs_keep_their_gradient(values):
    values = values if values.dtype == np.int32 else values.astype(np.float32)
    data = load_dataset([encoded(Image.fromarray(values), "TIFF")])
    low, high = data.decoding["intensity"]
    shown = np.asarray(data.images.open(0))[..., 0]
    assert np.abs(shown - np.interp(values, [low, high], [0, 255])).max() <= 1
    assert len(np.unique(shown)) > 160


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF"), ("RGB", "WEBP"), ("RGB", "BMP"), ("RGB", "PPM"), ("P", "PNG")],
)
def test_every_mode_and_format_gives_the_colour(mode, kind):
    assert np.abs(pixels(encoded(Image.new("RGB", (9, 9), (204, 51, 0)).convert(mode), kind)) - (204, 51, 0)).max() <= 3


def test_a_turned_palette_image_keeps_its_transparency():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert pixels(encoded(Image.new("P", (1, 1)), "PNG", transparency=0, exif=exif)).tolist() == [[[255, 255, 255]]]


def test_transparency_lies_over_white():
    assert pixels(encoded(Image.new("RGBA", (1, 1), (0, 0, 0, 0)), "PNG")).tolist() == [[[255, 255, 255]]]
    assert pixels(encoded(Image.new("LA", (1, 1), (0, 51)), "PNG")).tolist() == [[[204, 204, 204]]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encoded(picture(0, size=128), "JPEG")[:1500], "truncated"),
        (b"<html>404</html>", "not in an image format"),
        (encoded(picture(0), "EPS"), "not in an image format"),
    ],
    ids=["empty", "half", "html", "postscript"],
)
def test_an_unreadable_file_is_named(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=rf"bad\.jpg: .*{cause}"):
        load_dataset(tmp_path).images.open(0)


@pytest.mark.parametrize("pillows_limit", [None, Image.MAX_IMAGE_PIXELS])
def test_too_many_pixels_are_refused_from_the_header(monkeypatch, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    data = encoded(picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    with pytest.raises(UnreadableImageError, match="175,000,000 pixels"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@given(st.sampled_from(["PNG", "JPEG", "WEBP", "BMP", "PPM"]), st.floats(0, 0.95))
def test_no_cut_file_passes_as_an_image(kind, share):
    data = encoded(picture(0), kind)
    with pytest.raises(UnreadableImageError):
        decode(data[: int(share * len(data))])
