"""The lecture notebook runs, and its results support its text."""

import json
from pathlib import Path

import pytest

from fastmlp.engines import load_kernels

NOTEBOOK_PATH = Path(__file__).parents[1] / "docs" / "lecture.ipynb"
FINAL_ASSERTIONS = """
assert correct_count < 4
assert xor_network.forward(X).round().ravel().tolist() == gates["XOR"]
assert symmetric_network.weights[0].any() and np.ptp(symmetric_network.weights[0], 0).max() < 1e-9
assert [layer.error < 1e-6 for layer in check.layers] == [False, True]
assert len(deep_network.sizes) == 154 and accuracy > 0.9
"""


def test_the_notebook_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK_PATH.read_text("utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_the_notebook_runs_without_warnings_and_displays_every_plot(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    load_kernels("float64")  # Compilation would print a notice in the notebook.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(FINAL_ASSERTIONS))
    nbclient.execute(notebook, cwd=tmp_path, timeout=120)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        assert not [output for output in cell.outputs if output.get("name") == "stderr"]
        mime_types = [name for output in cell.outputs for name in output.get("data", {})]
        assert mime_types.count("image/png") == ("plots.plot_" in cell.source), cell.source
        assert ("text/html" in mime_types) == ("animate_training" in cell.source)
