"""A working model: saved, loaded and run on new images; and a backbone as a scikit-learn transformer."""

from replens.serving.embedder import Embedder
from replens.serving.exported import ExportedModel, load_exported

__all__ = ["Embedder", "ExportedModel", "load_exported"]
