"""A working model: saved, loaded and run on new images; and a backbone as a scikit-learn transformer.

Predicting imports neither scikit-learn nor `evaluation`, which would add a quarter to the time of a short run.
"""
