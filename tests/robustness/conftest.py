import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def linear_data():
    """A linear regression problem, with the signs of y as class labels."""
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = 2 * X[:, 0] + X[:, 1]
    return SimpleNamespace(X=X, y=y, labels=(y > 0).astype(int))


@pytest.fixture
def python(tmp_path):
    """Return a function that runs a script in a subprocess and returns its output lines."""

    def run(script, **keywords):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=600, cwd=tmp_path, **keywords
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.splitlines()

    return run
