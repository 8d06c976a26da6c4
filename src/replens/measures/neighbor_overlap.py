"""Nearest neighbours, and how far representations agree on them."""

from collections.abc import Sequence

import numpy as np

from replens.compute.blocks import Matrix
from replens.compute.checks import check_values
from replens.compute.memory import Device
from replens.compute.neighbors import top_k
from replens.core import registry
from replens.core.errors import InputError, listing, whole_number
from replens.measures.inputs import aligned, matrix


@registry.measures.register(
    "neighbor_overlap",
    kind="pair",
    bounds=(0, 1),
    symmetric=True,
    identity=1,
    invariant=("rotation", "scale", "row_scale"),
)
def neighbor_overlap(x: Matrix, y: Matrix, *others: Matrix, k: int = 5, device: Device = None) -> float:
    """The share of an image's k nearest neighbours on which two or more representations all agree.

    Neighbours are the other images with the highest cosine. The value lies in [0, 1], and is k / (n - 1) for two
    unrelated representations of n images (Gwilliam and Shrivastava 2022).

    Args:
        x, y, others: Features of the same images.
        k: The number of neighbours.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        The share, averaged over images.

    Example:
        >>> neighbor_overlap([[1, 0], [2, 1], [0, 1]], [[0, 1], [1, 2], [1, 0]], k=1)
        1.0
    """
    if others and isinstance(others[-1], int):
        raise InputError(f"Expected a representation, but got {others[-1]}. Pass k by name: k={others[-1]}.")
    names = ["x", "y", *(f"representation {number}" for number, _ in enumerate(others, 3))]
    xs = aligned([x, y, *others], names)
    return graph_overlap([_graph(values, name, k, device) for values, name in zip(xs, names, strict=True)])


def neighbor_graph(x: Matrix, k: int, device: Device = None) -> np.ndarray:
    """The positions of each row's `k` nearest other rows by cosine, best first."""
    return _graph(x, "The representation", k, device)


def graph_overlap(graphs: Sequence[np.ndarray]) -> float:
    """The share of the edges of one `neighbor_graph` that are in all of them."""
    shapes = [np.shape(graph) for graph in graphs]
    if len(shapes) < 2 or len(set(shapes)) > 1 or len(shapes[0]) != 2 or 0 in shapes[0]:
        raise InputError(f"Expected two or more graphs of one shape (images, k), but got {listing(shapes) or 'none'}.")
    # No graph names a neighbour twice, so one that all of them name forms a run of that length.
    merged, run = np.sort(np.hstack(graphs)), len(graphs) - 1
    return float(np.count_nonzero(merged[:, run:] == merged[:, :-run]) / np.size(graphs[0]))


def nearest_neighbors(
    queries: Matrix, gallery: Matrix, k: int, *, device: Device = None
) -> tuple[np.ndarray, np.ndarray]:
    """Exact cosine search.

    Args:
        queries, gallery: Features from one model and layer.
        k: How many neighbours to find for each query.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        The cosines and the positions in `gallery`, each of shape (queries, k) and best first.

    Example:
        >>> nearest_neighbors([[1, 0]], [[0, 1], [2, 1]], k=1)[1].tolist()
        [[1]]
    """
    queries, gallery = matrix(queries, "queries", 1), matrix(gallery, "gallery", 1)
    if queries.shape[1] != gallery.shape[1]:
        raise InputError(
            f"The queries have {queries.shape[1]:,} columns and the gallery has {gallery.shape[1]:,}. "
            "Both must come from the same model and layer."
        )
    k = whole_number("k, the number of neighbours to take from the gallery,", k, 1, gallery.shape[0])
    try:
        similarities, indices = top_k(queries, gallery, k, device=device)
    except InputError:  # The search notices NaN at no cost, but cannot say where it is.
        check_values(queries, "queries", varied=False)
        check_values(gallery, "gallery", varied=False)
        raise
    return similarities.clamp_(-1, 1).numpy(), indices.numpy()


def _graph(x: Matrix, name: str, k: int, device: Device) -> np.ndarray:
    x = matrix(x, name)
    k = whole_number("k, the number of neighbours among the other images,", k, 1, x.shape[0] - 1)
    check_values(x, name)
    each = np.arange(x.shape[0])
    return top_k(x, x, k, query_groups=each, gallery_groups=each, device=device)[1].numpy()
