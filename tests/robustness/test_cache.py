"""The cache of compiled kernels, tested with the smallest kernel."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastmlp
from fastmlp import Network
from fastmlp.engines.compiled.codegen.kernel_cache import compute_source_digest, get_kernel
from fastmlp.engines.compiled.runtime.train_kernel import run_steps

PACKAGE_DIRECTORY = Path(fastmlp.__file__).parent

KERNEL_SCRIPT = """
    import numpy as np
    from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
    from fastmlp.engines.compiled.layers.inputs import NULL_ARRAY
    from fastmlp.engines.compiled.runtime.validation import find_invalid_row

    rows = np.array([0, 1, 7, 2])
    kernel = get_kernel(find_invalid_row, rows.dtype)
    print(kernel((NULL_ARRAY,) * 6, rows, 3, 1, 0))
    print("loaded" if kernel.stats.cache_hits else "compiled")
"""


# Root ignores file permissions, so an audit hook makes the file system read-only.
READ_ONLY_SCRIPT = """
    import os, sys

    def refuse_writes(event, arguments):
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            raise PermissionError(arguments[0])

    sys.addaudithook(refuse_writes)
"""
FULL_DISK_SCRIPT = """
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
"""


@pytest.fixture
def run_kernel(python, tmp_path):
    """Return a function that runs a kernel in a new process, and returns how it was obtained."""

    def run_script(prelude="", **variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | variables
        result, origin = python(prelude + KERNEL_SCRIPT, env=environment)
        assert result == "2"
        return origin

    return run_script


def copy_package(directory):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE_DIRECTORY, directory / "fastmlp", ignore=ignore)


def test_an_edit_to_any_formula_or_kernel_changes_the_cache_key(tmp_path):
    package_directory, compute_digest = copy_package(tmp_path), compute_source_digest.__wrapped__
    paths = [package_directory / "model/activations.py", package_directory / "engines/contract.py"]
    paths += (package_directory / "engines/compiled").rglob("*.py")
    assert package_directory / "engines/compiled/gemm/microkernel.py" in paths
    digest = compute_digest(package_directory)
    assert digest == compute_source_digest()
    for path in paths:
        path.write_bytes(path.read_bytes() + b"# An edit.\n")
        previous_digest, digest = digest, compute_digest(package_directory)
        assert digest != previous_digest, path


def test_processes_fill_a_cold_cache_at_once(run_kernel):
    with ThreadPoolExecutor(3) as pool:
        assert "compiled" in list(pool.map(run_kernel, [""] * 3))
    assert run_kernel() == "loaded"


def test_kernels_run_where_no_cache_can_be_written(run_kernel, tmp_path):
    # A file at the directory's path blocks even root, whom permissions do not.
    blocking_file = copy_package(tmp_path) / "engines/compiled/runtime/__pycache__"
    blocking_file.touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocking_file))
    assert run_kernel(PYTHONPATH=str(tmp_path), **variables) == "compiled"


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_an_empty_or_truncated_file_is_replaced(run_kernel, tmp_path, suffix):
    run_kernel()
    [path] = tmp_path.rglob(f"*{suffix}")
    for size in (0, path.stat().st_size // 2):
        os.truncate(path, size)
        assert run_kernel() == "compiled"
    assert run_kernel() == "loaded"


@pytest.mark.skipif(os.name == "nt", reason="needs RLIMIT_FSIZE")
def test_a_failed_write_is_ignored(run_kernel, tmp_path):
    assert run_kernel(FULL_DISK_SCRIPT) == "compiled"
    assert [path.suffix for path in tmp_path.rglob("find_invalid_row*")] == [".nbi"]
    assert [run_kernel(), run_kernel()] == ["compiled", "loaded"]


@pytest.mark.parametrize("is_in_package", [False, True])
def test_a_read_only_cache_is_read(run_kernel, tmp_path, is_in_package):
    copy_package(tmp_path)
    cache_directory = "" if is_in_package else str(tmp_path / "cache")
    variables = {"NUMBA_CACHE_DIR": cache_directory, "PYTHONPATH": str(tmp_path)}
    assert run_kernel(**variables) == "compiled"
    assert run_kernel(READ_ONLY_SCRIPT, **variables) == "loaded"


@pytest.mark.parametrize("variables", [{"NUMBA_OPT": "0"}, {"NUMBA_BOUNDSCHECK": "1"}])
def test_a_debug_build_is_not_loaded_by_a_normal_run(run_kernel, variables):
    assert [run_kernel(**variables), run_kernel()] == ["compiled", "compiled"]


def test_the_basic_and_the_complete_kernel_share_no_symbol():
    def get_symbols(is_basic):
        Network([2, 2, 1], "tanh" if is_basic else "silu").train([[0.0, 1.0]], [[1.0]], epochs=1)
        [result] = get_kernel(run_steps, np.dtype(np.float64), is_basic).overloads.values()
        functions = result.library._get_module_for_linking().functions
        return {f.name for f in functions if "fastmlp" in f.name and not f.is_declaration}

    basic_symbols, complete_symbols = get_symbols(True), get_symbols(False)
    assert all("_basic" in name for name in basic_symbols)
    assert not any("_basic" in name for name in complete_symbols)
    assert basic_symbols


def test_disabling_the_jit_gives_an_error_that_names_the_variable(python):
    script = """
        from fastmlp import Network

        try:
            Network([1, 1]).train([[0.0]], [[1.0]], epochs=1)
        except RuntimeError as error:
            print(error)
    """
    [message] = python(script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert message.startswith("NUMBA_DISABLE_JIT=1 is set")
