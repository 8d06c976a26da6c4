"""Judging features on a task, on plain arrays: targets, metrics, splits, the fold loop and the verdict."""
