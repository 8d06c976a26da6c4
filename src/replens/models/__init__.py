"""Backbones as lazy handles. Importing this package, resolving a name and reading a known card need no torch."""

from replens.core.downloads import DownloadError
from replens.models.card import PRECISIONS, Card
from replens.models.catalogue import POOLS, PoolEntry, expand_patterns, is_downloaded, list_models, pool
from replens.models.model import Model
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request
from replens.models.saving import load_backbone, save_backbone
from replens.models.spec import load_model, load_models

__all__ = [
    "POOLS",
    "PRECISIONS",
    "Card",
    "DownloadError",
    "Model",
    "PoolEntry",
    "Preprocessing",
    "Request",
    "expand_patterns",
    "is_downloaded",
    "list_models",
    "load_backbone",
    "load_model",
    "load_models",
    "pool",
    "save_backbone",
]
