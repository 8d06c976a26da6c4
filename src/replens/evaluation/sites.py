"""Whether features carry over to another hospital, camera or region."""

from dataclasses import replace

import numpy as np

from replens.compute.memory import Device, solver_device
from replens.compute.neighbors import top_k
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.evaluation.splits import Fold, Split
from replens.evaluation.target import Target
from replens.stats import Design, Estimate, Score

NEIGHBORS = 20


def site_split(target: Target, split: Split, sites: np.ndarray) -> Split:
    """A fold for each site, trained on the other sites less the images that share a group with it.

    Args:
        target: What is predicted.
        split: The ordinary split. All the rows that it uses take part, so the same features serve both.
        sites: A code for every row of the dataset. An image whose code is -1 only trains.

    Returns:
        A split whose fold numbers are the sites' codes.

    Example:
        >>> evaluate(spec, features, target, site_split(target, split, sites), metric)  # doctest: +SKIP
    """
    # The training rows come first, in the order that their content gave them.
    listed = np.concatenate([*(fold.train for fold in split.first().folds), split.test])
    rows = listed[np.sort(np.unique(listed, return_index=True)[1])]
    rows = rows[target.known[rows]]
    codes = np.unique(sites[rows][sites[rows] >= 0])
    if len(codes) < 2:
        raise InputError(f"A site test needs labelled images from two or more sites, but there are {len(codes)}.")
    folds = []
    for code in codes:
        test = np.sort(rows[sites[rows] == code])
        train = rows[~np.isin(split.groups[rows], split.groups[test])]
        if not len(train):
            raise InputError("Every image of the other sites shares a group with one site, so nothing can train.")
        folds.append(Fold(train, test, number=int(code)))
    return replace(split, folds=folds, by_site=True, rows=split.used)


def site_robustness(
    features: Rows, target: Target, sites: np.ndarray, groups: np.ndarray, device: Device = None, k: int = NEIGHBORS
) -> Estimate:
    """PathoROB's robustness index: whether an image's nearest neighbours share its class rather than its site.

    Of the neighbours that share exactly one of the two, it is the share that share the class. Near 1 the features
    are arranged by class, and near 0 by site.

    Args:
        features: A row for each image.
        target, sites, groups: Each with an entry for each row of `features`. A site of -1 is unknown.
        device: Where to search.
        k: How many neighbours count, by cosine and outside the image's group.

    Returns:
        The index with its 95% interval.

    Example:
        >>> site_robustness(features, target.take(rows), sites[rows], groups[rows]).value  # doctest: +SKIP
    """
    if not target.names:
        raise InputError("The robustness index compares classes with sites, and a number has no classes.")
    classes = target.values if target.task.has_classes else np.unique(target.values, axis=0, return_inverse=True)[1]
    classes, known = classes.ravel(), target.known & (sites >= 0)
    k = min(k, max(1, len(groups) // 10))
    found = top_k(features, features, k, query_groups=groups, gallery_groups=groups, device=solver_device(device))
    neighbors = found[1].numpy()
    counted = (neighbors >= 0) & known[neighbors] & known[:, None]
    same_class, same_site = classes[neighbors] == classes[:, None], sites[neighbors] == sites[:, None]
    telling = counted & (same_class != same_site)
    if not telling.any():
        raise InputError("No neighbour shares only the class or only the site, so the two cannot be told apart.")
    value = float(same_class[telling].mean())
    # A pair depends on both its images, so each has the pair's residual in its influence.
    residuals = telling * (same_class - value) / telling.sum(1).mean()
    influence = residuals.sum(1) + np.bincount(neighbors[telling], residuals[telling], len(groups))
    grouped = len(np.unique(groups)) < len(groups)
    return Score(value, influence, Design(groups if grouped else None)).estimate()
