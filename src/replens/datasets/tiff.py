"""TIFF files that Pillow would misread: deep samples, many bands, and infrared that is tagged as alpha."""

import math
from typing import IO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPageSeries

from replens.datasets.samples import Header, Samples, check_size, is_transparency


def header(file: IO[bytes]) -> Header:
    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        sizes = dict(zip(_axes(series), series.shape, strict=True))
        return Header(sizes["X"], sizes["Y"], _is_plain(series))


def read(file: IO[bytes]) -> Samples | None:
    """The first frame with all its bands; None if Pillow reads it rightly."""
    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        if _is_plain(series):
            return None
        page, values = series.keyframe, _first_frame(series)
        no_data, orientation = page.tags.valueof("GDAL_NODATA"), page.tags.valueof("Orientation", 1)
    count = values.shape[2]
    colours = 3 if page.photometric == PHOTOMETRIC.RGB or count == 3 else 1
    called_alpha = count == colours + 1 and any(page.extrasamples)
    alpha = called_alpha and is_transparency(values[..., colours])
    if no_data and values.dtype != np.uint8 and not alpha:
        values = np.where(values == float(no_data), np.nan, values)
    is_picture = count == colours or alpha or (colours, count) == (3, 4)
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return Samples(values, colours if is_picture else None, alpha, inverted, int(orientation))


def _is_plain(series: TiffPageSeries) -> bool:
    page = series.keyframe
    if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return True
    if series.dtype not in (np.uint8, np.bool_) or "C" in _axes(series):
        return False
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    return page.samplesperpixel == colours or page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)


def _axes(series: TiffPageSeries) -> str:
    """Y and X, with S or C for bands. A bare array was saved with no names, and its shorter end is the bands."""
    if series.axes == "QYX":
        return "CYX" if series.shape[0] <= series.shape[2] else "YXC"
    return series.axes


def _first_frame(series: TiffPageSeries) -> np.ndarray:
    axes = _axes(series)
    sizes = dict(zip(axes, series.shape, strict=True))
    width, height = sizes["X"], sizes["Y"]
    if "C" in axes:
        check_size(width, height, math.prod(series.shape) // (width * height) * series.dtype.itemsize)
        values = series.asarray()
    else:
        check_size(width, height, series.keyframe.nbytes // (width * height))
        values, axes = series.keyframe.asarray(), series.keyframe.axes
    values = values[tuple(slice(None) if axis in "YXCS" else 0 for axis in axes)]
    kept = [axis for axis in axes if axis in "YXCS"]
    return np.moveaxis(values, (kept.index("Y"), kept.index("X")), (0, 1)).reshape(height, width, -1)
