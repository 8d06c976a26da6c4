"""DICOM files, as a viewer shows them: the first frame, with the file's own rescale and window."""

from typing import IO

import imagecodecs
import numpy as np

from replens.core.errors import InputError
from replens.datasets.samples import Header, Samples, check_size, eight_bits

try:
    import pydicom
    from pydicom import encaps, pixels, uid
except ImportError as error:
    raise InputError('DICOM files need pydicom. In a clone of replens, run: pip install ".[dicom]"') from error


def header(file: IO[bytes]) -> Header:
    tags = pydicom.dcmread(file, stop_before_pixels=True)
    return Header(tags.Columns, tags.Rows, plain=_has_window(tags) or bool(tags.get("VOILUTSequence")))


def read(file: IO[bytes]) -> Samples:
    tags = pydicom.dcmread(file)
    if "Rows" not in tags:
        raise ValueError("this DICOM file holds no image")
    check_size(tags.Columns, tags.Rows)
    values = _first_frame(tags)
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)
    if values.ndim == 3:
        return Samples(values, 3)
    if (tags.get("RescaleSlope", 1), tags.get("RescaleIntercept", 0)) != (1, 0) or "ModalityLUTSequence" in tags:
        values = pixels.apply_modality_lut(values, tags)
    return Samples(_windowed(values, tags)[..., None], 1, inverted=tags.PhotometricInterpretation == "MONOCHROME1")


def _first_frame(tags: pydicom.Dataset) -> np.ndarray:
    """pydicom would need further plug-ins for the grey JPEGs that X-ray and CT scanners write."""
    syntax = tags.file_meta.TransferSyntaxUID
    is_jpeg_ls = syntax in uid.JPEGLSTransferSyntaxes
    if tags.SamplesPerPixel > 1 or not (is_jpeg_ls or syntax in uid.JPEGTransferSyntaxes):
        return pixels.pixel_array(tags, index=0)
    frame = encaps.get_frame(tags.PixelData, 0, number_of_frames=int(tags.get("NumberOfFrames") or 1))
    values = imagecodecs.jpegls_decode(frame) if is_jpeg_ls else imagecodecs.jpeg_decode(frame)
    if tags.PixelRepresentation:  # signed
        unused = 32 - tags.BitsStored
        return (values.astype(np.int32) << unused) >> unused
    return values


def _has_window(tags: pydicom.Dataset) -> bool:
    return tags.get("WindowCenter") is not None and bool(tags.get("WindowWidth"))


def _windowed(values: np.ndarray, tags: pydicom.Dataset) -> np.ndarray:
    """8 bits by the first window (PS3.3 C.11.2) or lookup table. Without either, the values as they are."""
    if _has_window(tags):
        centre, width = float(np.ravel(tags.WindowCenter)[0]), float(np.ravel(tags.WindowWidth)[0])
        if tags.get("VOILUTFunction") == "SIGMOID":
            return eight_bits(np.tanh(2 * (values - centre) / width), -1, 1)
        span = width if tags.get("VOILUTFunction") == "LINEAR_EXACT" or width <= 1 else width - 1
        return eight_bits(values - (centre - width / 2), 0, span)
    if tags.get("VOILUTSequence"):
        bits = tags.VOILUTSequence[0].LUTDescriptor[2]
        return eight_bits(pixels.apply_voi(values.astype(np.int32), tags), 0, 2**bits - 1)
    return values
