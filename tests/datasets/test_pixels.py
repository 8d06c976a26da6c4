import pickle
import sys
from io import BytesIO

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, dcmread, encaps, pixels, uid

from replens.core.errors import InputError, ReplensError, UnreadableImageError
from replens.datasets import images as stores
from replens.datasets import load_dataset
from tests.datasets.layouts import picture, save

RGB = np.random.default_rng(0).integers(0, 256, (20, 24, 3), dtype=np.uint8)
GREY = RGB[..., 0]
BANDS = np.random.default_rng(1).integers(0, 4096, (20, 24, 13), dtype=np.uint16)


def shown(data, row=0):
    return np.asarray(data.images.open(row)).astype(int)


def tiff(values, **options):
    file = BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def dicom(values, photometric="MONOCHROME2", **tags):
    data = Dataset()
    data.set_pixel_data(values, photometric, 8 * values.itemsize)
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.update(tags)
    file = BytesIO()
    data.save_as(file, enforce_file_format=True)
    return file.getvalue()


def deep_folder(root, tops, name="a"):
    (root / name).mkdir(parents=True, exist_ok=True)
    for number, top in enumerate(tops):
        values = np.random.default_rng(number).integers(0, top, (16, 16), dtype=np.uint16)
        cv2.imwrite(str(root / f"{name}/{number}.png"), values)
    return root


def test_brightness_separates_two_deep_classes(tmp_path):
    data = load_dataset(deep_folder(deep_folder(tmp_path, [4000] * 10, "dim"), [64000] * 10, "bright"))
    means = data.table.assign(mean=[shown(data, row).mean() for row in range(20)]).groupby("label")["mean"].mean()
    assert 15 < means["bright"] / means["dim"] < 18
    assert data.decoding == {"intensity": [0, 65535]}


@pytest.mark.parametrize("as_file", [tiff, np.array])
def test_a_hot_pixel_changes_only_itself(as_file):
    clean = GREY.astype(np.uint16) << 4
    hot = clean.copy()
    hot[3, 3] = 65535
    data = load_dataset([as_file(clean), as_file(hot)])
    assert np.array_equal(shown(data)[..., 0], GREY)
    assert np.argwhere(shown(data)[..., 0] != shown(data, 1)[..., 0]).tolist() == [[3, 3]]


@pytest.mark.parametrize("count", [30, 200])
def test_a_few_brighter_images_leave_the_scale_and_the_keys(tmp_path, count):
    before = load_dataset(deep_folder(tmp_path, [3000] * count))
    keys = set(before.digests)
    after = load_dataset(deep_folder(tmp_path, [60000] * 3, "b"))
    assert after.decoding == before.decoding == {"intensity": [0, 4095]}
    assert keys < set(after.digests)


def test_a_rare_deep_image_among_photos_is_found(tmp_path):
    for number in range(200):
        save(tmp_path / f"b/{number}.jpg", image=picture(0))
    assert load_dataset(deep_folder(tmp_path, [4000])).decoding == {"intensity": [0, 4095]}


def test_only_a_sample_is_decoded_and_nothing_if_it_is_8_bit(tmp_path, monkeypatch, shared):
    decoded, read_bytes = [], stores.read_bytes
    monkeypatch.setattr(stores, "read_bytes", lambda data, name: decoded.append(name) or read_bytes(data, name))
    for name in "photos", "gtsrb":
        data = load_dataset(shared / name)
        assert (data.decoding, data.framing, decoded) == ({}, "crop", [])
    load_dataset(deep_folder(tmp_path, [4000] * 100))
    assert len(decoded) == 64


def test_the_recorded_keywords_decode_other_images_alike(tmp_path):
    data = load_dataset([tiff(BANDS), tiff(BANDS // 16)], bands=[4, 3, 2])
    assert data.decoding == {"bands": [4, 3, 2], "intensity": [0, 4095]}
    alone = load_dataset([tiff(BANDS // 16)], **data.decoding)
    assert np.array_equal(shown(alone), shown(data, 1))
    assert alone.digests[0] == data.digests[1]
    assert load_dataset(data).decoding == data.decoding


def test_keys_differ_with_bands_and_scale():
    choices = [{"bands": [1]}, {"bands": [2]}, {"bands": [1], "intensity": [0, 100]}]
    assert len({load_dataset(BANDS[None], **choice).digests[0] for choice in choices}) == 3


def test_the_splits_of_a_dict_share_one_scale():
    deep = GREY[None].astype(np.uint16)
    data = load_dataset({"train": (deep << 8, ["a"]), "test": (deep << 4, ["a"])})
    assert np.array_equal(shown(data, 1), shown(data) >> 4)


@pytest.mark.parametrize(
    "values", [GREY.astype(np.int16) * 16 - 1024, GREY / 12.75 + 290, GREY.astype(np.uint16) * 3 + 29000, GREY / 1e6]
)
def test_signed_and_narrow_ranges_keep_their_gradient(values):
    assert np.corrcoef(shown(load_dataset(values[None]))[..., 0].ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    "content",
    [
        tiff(RGB / np.float32(255), photometric="rgb"),
        tiff(RGB.astype(">u2") << 4, photometric="rgb", compression="lzw"),
        tiff(RGB.transpose(2, 0, 1).astype(np.uint16) * 257, photometric="rgb", planarconfig="separate"),
        tiff(RGB, photometric="minisblack", planarconfig="contig"),
        tiff(RGB.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
        tiff(np.rot90(RGB).astype(np.uint16) << 8, photometric="rgb", extratags=[(274, "H", 1, 6)]),
        tiff(np.stack([RGB, 255 - RGB]).astype(np.uint16) << 8, photometric="rgb"),
        b"P6 24 20 65535\n" + (RGB.astype(np.uint16) << 4).astype(">u2").tobytes(),
        b"P6 24 20 4095\n" + (RGB.astype(np.uint16) << 4).astype(">u2").tobytes(),
        dicom(RGB, "RGB"),
    ],
    ids=range(10),
)
def test_deep_colour_is_the_same_picture_as_its_8_bit_copy(content):
    assert np.array_equal(shown(load_dataset([content])), RGB)


@pytest.mark.parametrize(
    "content",
    [
        tiff(255 - GREY, photometric="miniswhite"),
        tiff((255 - GREY).astype(np.uint16) << 4, photometric="miniswhite"),
        tiff(65535 - (GREY.astype(np.uint16) << 8), photometric="miniswhite"),
        tiff(GREY[..., None].astype(np.uint16) << 8),
        tiff(GREY[None].astype(np.uint16) << 8),
        b"P5 24 20 1023\n" + (GREY.astype(np.uint16) << 2).astype(">u2").tobytes(),
        b"P5 24 20 65535\n" + (GREY.astype(np.uint16) << 4).astype(">u2").tobytes(),
        dicom(GREY.astype(np.uint16) << 4),
        dicom(255 - GREY, "MONOCHROME1"),
        dicom(np.stack([GREY, 255 - GREY])),
    ],
    ids=range(10),
)
def test_deep_grey_is_the_same_picture_as_its_8_bit_copy(content):
    assert np.array_equal(shown(load_dataset([content]))[..., 0], GREY)


def test_no_data_does_not_set_the_scale():
    values = GREY / np.float32(255)
    values[:5] = -9999
    data = load_dataset([tiff(values, extratags=[(42113, "s", 0, "-9999")])])
    assert np.array_equal(shown(data)[5:, :, 0], GREY[5:])


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(
    "infrared", [GREY.T.reshape(20, 24), np.full_like(GREY, 40), np.zeros_like(GREY)], ids=range(3)
)
def test_infrared_is_never_blended(scale, infrared):
    values = np.dstack([RGB, infrared]) * scale
    content = tiff(values, photometric="rgb", extrasamples=["unassalpha"])
    for image in content, values:
        data = load_dataset([image])
        assert np.array_equal(shown(data), RGB)
        assert "fourth band" in data.notes[0]
        assert np.array_equal(shown(load_dataset([image], bands=[4, 1, 2])), np.dstack([infrared, RGB[..., :2]]))


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_cut_out_lies_over_white(scale):
    mask = np.where(GREY > 100, 255, 0).astype(np.uint8)
    content = tiff(np.dstack([RGB, mask]) * scale, photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(shown(load_dataset([content])), np.where(mask[..., None], RGB, 255))


@pytest.mark.parametrize(
    "image",
    [
        tiff(BANDS, photometric="minisblack", planarconfig="contig"),
        tiff(BANDS.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        tiff(BANDS),
        tiff(BANDS.transpose(2, 0, 1)),
        tiff(BANDS.transpose(2, 0, 1), ome=True, metadata={"axes": "CYX"}),
        BANDS,
        BANDS.transpose(2, 0, 1),
    ],
    ids=range(7),
)
def test_thirteen_bands_ask_for_a_choice(image):
    with pytest.raises(InputError, match=r"13 bands.*--bands.*bands="):
        load_dataset([image])
    with pytest.raises(InputError, match="no band 14"):
        load_dataset([image], bands=[14])
    assert np.array_equal(shown(load_dataset([image], bands=[4, 3, 2])), BANDS[..., [3, 2, 1]] >> 4)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_dicom_is_rescaled_and_windowed_as_pydicom_does(tmp_path, photometric, function):
    window = {"WindowCenter": [40, 900], "WindowWidth": [400, 10], "VOILUTFunction": function}
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    stored = GREY.astype(np.uint16) * 2 + 300
    (tmp_path / "scan.dcm").write_bytes(dicom(stored, photometric, **window, **rescale))
    reference = Dataset()
    reference.update({"BitsStored": 8, "PixelRepresentation": 0, "PhotometricInterpretation": photometric, **window})
    expected = np.rint(pixels.apply_windowing(stored * 2.0 - 1024, reference))
    expected = 255 - expected if photometric == "MONOCHROME1" else expected
    assert np.abs(shown(load_dataset(tmp_path))[..., 0] - expected).max() <= 1


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless])
@pytest.mark.parametrize("values", [GREY.astype(np.uint16) << 4, GREY.astype(np.int16) * 8 - 1000], ids=range(2))
def test_lossless_dicom_equals_the_uncompressed_file(syntax, values):
    encode = imagecodecs.jpegls_encode if syntax == uid.JPEGLSLossless else imagecodecs.ljpeg_encode
    tags, file = dcmread(BytesIO(dicom(values))), BytesIO()
    tags.file_meta.TransferSyntaxUID = syntax
    tags.PixelData = encaps.encapsulate([encode(values.view(np.uint16))])
    tags.save_as(file)
    assert np.array_equal(shown(load_dataset([file.getvalue()])), shown(load_dataset([dicom(values)])))


def test_dicom_without_pydicom_gives_the_install_command(monkeypatch):
    content = dicom(GREY)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "replens.datasets.dicom", raising=False)
    with pytest.raises(InputError, match=r'pip install "\.\[dicom\]"'):
        load_dataset([content])


@pytest.mark.parametrize("content", [tiff(BANDS[..., 0])[:500], dicom(GREY)[:-99]], ids=["tiff", "dicom"])
def test_a_cut_deep_file_is_unreadable_only_when_opened(content):
    data = load_dataset([content, tiff(GREY)])
    with pytest.raises(UnreadableImageError):
        data.images.open(0)


@pytest.mark.parametrize(
    "options",
    [{"bands": [0]}, {"bands": [1, 2]}, {"bands": "4,3,2"}, {"bands": [5]}, {"intensity": [5, 5]}, {"framing": "tile"}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        load_dataset(RGB[None], **options)


@pytest.mark.parametrize(("size", "framing"), [((96, 32), "tiles"), ((32, 64), "tiles"), ((63, 32), "crop")])
def test_long_images_are_tiled(tmp_path, size, framing):
    for number in range(9):
        save(tmp_path / f"{number}.png", image=picture(number).resize(size if number > 3 else (32, 32)))
    data = load_dataset(tmp_path)
    assert (data.framing, any("tiles" in note for note in data.notes)) == (framing, framing == "tiles")
    assert load_dataset(load_dataset(tmp_path, framing="pad")).framing == "pad"
    assert load_dataset(load_dataset(tmp_path, framing="crop")).framing == "crop"


def test_a_changed_file_is_not_decoded_under_its_old_key(tmp_path):
    file = save(tmp_path / "a.jpg", image=picture(0))
    data = load_dataset(tmp_path)
    old = data.digests[0]
    save(file, image=picture(1))
    for read in data.images.open, pickle.loads(pickle.dumps(data.images)).open:
        with pytest.raises(ReplensError, match=r"a\.jpg changed") as caught:
            read(0)
        assert not isinstance(caught.value, UnreadableImageError)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    fresh = data.afresh()
    assert fresh.digests[0] != old
    assert fresh.images.open(0).tobytes() == Image.open(file).tobytes()
