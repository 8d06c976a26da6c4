"""A corpus's images as arrays, no larger than training needs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from replens.compute.blocks import spans
from replens.compute.device import free_bytes
from replens.core.errors import InputError, UnreadableImageError
from replens.core.progress import progress
from replens.measures.copies import SIGNATURE_SIZE, signature
from replens.training.corpus import Corpus


class DecodedImages:
    """Images stay decoded in up to half of the free memory. The rest are decoded at each use, to the same pixels."""

    def __init__(self, corpus: Corpus, image_size: int) -> None:
        self._corpus = corpus
        self._image_size = image_size
        self._kept: list[np.ndarray] = []
        self._problems: list[str] = []
        self.signatures = np.zeros((0, SIGNATURE_SIZE), np.uint8)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._kept[index] if index < len(self._kept) else self._shrunk(self._open(index))

    def load(self, pool: ThreadPoolExecutor, read_all: bool, sign: bool = False) -> None:
        """Fill the memory. `read_all` reads the rest too, to find every bad image; `sign` also fills `signatures`."""
        self.signatures = np.zeros((len(self._corpus) if sign else 0, SIGNATURE_SIZE), np.uint8)
        room = free_bytes(torch.device("cpu")) // 2
        with progress("Reading images", len(self._corpus), least=2_000) as advance:
            for part in spans(len(self._corpus), 256):
                arrays = list(pool.map(self._first_reading, range(part.start, part.stop)))
                room -= sum(array.nbytes for array in arrays)
                if room >= 0:
                    self._kept += arrays
                elif not (read_all or sign):
                    break
                advance(len(arrays))
        if self._problems:
            lines = "\n".join(sorted(self._problems))
            raise InputError(
                f"{len(self._problems):,} of the training images cannot be read. Replace or remove them.\n{lines}"
            )

    def _first_reading(self, index: int) -> np.ndarray:
        try:
            image = self._open(index)
        except UnreadableImageError as error:
            self._problems.append(str(error))
            return np.zeros(0)
        if len(self.signatures):
            self.signatures[index] = signature(image)
        return self._shrunk(image)

    def _open(self, index: int) -> Image.Image:
        return self._corpus.dataset.images.open(self._corpus.rows[index])

    def _shrunk(self, image: Image.Image) -> np.ndarray:
        # The smallest default crop is 0.28 of the side, so even that is hardly enlarged.
        return np.array(image.reduce(max(1, min(image.size) // (3 * self._image_size))))
