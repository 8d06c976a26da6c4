"""Datasets: every way of naming images and labels, read into one `Dataset`."""

from replens.datasets.load import load_dataset, load_images
from replens.datasets.recognise import find_benchmark

__all__ = ["find_benchmark", "load_dataset", "load_images"]
