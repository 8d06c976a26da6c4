"""Find the image backbone that serves your labelled images best, and get a working model.

Public names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replens.core import registry as registry
    from replens.core.dataset import Dataset as Dataset
    from replens.core.errors import InputError as InputError
    from replens.core.errors import ReplensError as ReplensError
    from replens.core.features import Features as Features
    from replens.core.results import Results as Results
    from replens.datasets import load_dataset as load_dataset
    from replens.evaluation import compare_features as compare_features
    from replens.measures.cka import cka as cka
    from replens.measures.neighbor_overlap import nearest_neighbors as nearest_neighbors
    from replens.measures.neighbor_overlap import neighbor_overlap as neighbor_overlap
    from replens.measures.prediction_overlap import prediction_overlap as prediction_overlap
    from replens.measures.rankme import rankme as rankme
    from replens.measures.tolerance import tolerance as tolerance
    from replens.measures.uniformity import uniformity as uniformity
    from replens.models import load_model as load_model
    from replens.probes.kmeans import KMeansProbe as KMeansProbe
    from replens.probes.knn import KNNProbe as KNNProbe
    from replens.probes.linear import LinearProbe as LinearProbe
    from replens.serving.embedder import Embedder as Embedder
    from replens.serving.exported import load_exported as load_exported
    from replens.study.api import check as check
    from replens.study.api import compare as compare
    from replens.study.api import extract as extract
    from replens.study.api import find as find
    from replens.study.api import run as run
    from replens.training import pretrain as pretrain
    from replens.views import corrupt as corrupt

__version__ = "0.2.0"

_HOMES = {
    "Dataset": "core.dataset",
    "Embedder": "serving.embedder",
    "Features": "core.features",
    "InputError": "core.errors",
    "KMeansProbe": "probes.kmeans",
    "KNNProbe": "probes.knn",
    "LinearProbe": "probes.linear",
    "ReplensError": "core.errors",
    "Results": "core.results",
    "check": "study.api",
    "cka": "measures.cka",
    "compare": "study.api",
    "compare_features": "evaluation",
    "corrupt": "views",
    "extract": "study.api",
    "find": "study.api",
    "load_dataset": "datasets",
    "load_exported": "serving.exported",
    "load_model": "models",
    "nearest_neighbors": "measures.neighbor_overlap",
    "neighbor_overlap": "measures.neighbor_overlap",
    "prediction_overlap": "measures.prediction_overlap",
    "pretrain": "training",
    "rankme": "measures.rankme",
    "run": "study.api",
    "tolerance": "measures.tolerance",
    "uniformity": "measures.uniformity",
}


def __getattr__(name: str) -> object:
    if name == "registry":
        return import_module("replens.core.registry")
    if name not in _HOMES:
        raise AttributeError(f"module 'replens' has no attribute {name!r}")
    return getattr(import_module(f"replens.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "registry"])
