"""Backbones as lazy handles. Importing this package, resolving a name and reading a known card need no torch."""

from replens.core.downloads import DownloadError
from replens.models.card import Card
from replens.models.catalogue import expand_patterns, is_downloaded, list_models, pool
from replens.models.model import Model
from replens.models.preprocessing import Preprocessing
from replens.models.spec import load_model, load_models

__all__ = [
    "Card",
    "DownloadError",
    "Model",
    "Preprocessing",
    "expand_patterns",
    "is_downloaded",
    "list_models",
    "load_model",
    "load_models",
    "pool",
]
