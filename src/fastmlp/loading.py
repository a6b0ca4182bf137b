"""`load`: reconstruct the saved object from a model file."""

import os
from typing import Any

import fastmlp
from fastmlp.storage.stored import prefix_errors, read


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file. No code in the file is run.

    Parameters
    ----------
    path
        A file that `save` or `fastmlp train` wrote.

    Returns
    -------
    Network or estimator
        The fitted model, of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, not a model, or of a newer format version.

    Examples
    --------
    >>> from fastmlp import Network, load
    >>> Network([2, 1]).save("network.fastmlp")
    >>> load("network.fastmlp")
    <Network 2-1: sigmoid; squared_error>
    """
    artifact = read(path)  # Rejects any `kind` other than the five public classes.
    with prefix_errors(f"Cannot load {path}"):
        return getattr(fastmlp, artifact.kind)._from_stored(artifact)
