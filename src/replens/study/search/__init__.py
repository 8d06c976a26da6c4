"""The search of `find`: many candidates are tried on growing samples, and a few finalists on all the images."""
