import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from replens.core.cropping import resized_square

LENGTHS = st.tuples(st.integers(1, 90), st.integers(1, 90))
MARGINS = st.integers(-3, 9)


@settings(max_examples=300)
@given(LENGTHS, st.integers(1, 40), st.tuples(MARGINS, MARGINS), st.sampled_from(Image.Resampling))
@example((300, 700), 224, (16, 186), Image.Resampling.BILINEAR)
def test_the_square_is_pillows_resize_and_then_its_crop(size, side, margins, resample):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8))
    left, top = margins
    resized = max(1, side + 2 * left), max(1, side + 2 * top)
    expected = image.resize(resized, resample).crop((left, top, left + side, top + side))
    assert np.array_equal(resized_square(image, resized, left, top, side, resample), expected)
