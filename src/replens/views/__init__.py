"""Views of an image: the shared canvas, its augmentations and its corruptions.

The views themselves are found through the registry, so importing this package imports neither OpenCV nor torch.
"""

from replens.views.framing import canvas
from replens.views.standard import ALEXNET_CLEAN_ERROR, ALEXNET_ERROR, SEVERITIES, corruptions
from replens.views.view import AS_STORED, View, corrupt, get_view

__all__ = [
    "ALEXNET_CLEAN_ERROR",
    "ALEXNET_ERROR",
    "AS_STORED",
    "SEVERITIES",
    "View",
    "canvas",
    "corrupt",
    "corruptions",
    "get_view",
]
