"""The compiled engine's assumptions about the process and about Numba."""

import platform
import runpy
import tomllib
from pathlib import Path

import numba
import pytest
from llvmlite.binding import get_host_cpu_features
from packaging.requirements import Requirement

from fastmlp.engines.compiled.codegen import host


@pytest.mark.parametrize("machine", ["AMD64", "ARM64"])
def test_the_architecture_is_that_of_the_process(monkeypatch, machine):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    constants = runpy.run_path(host.__file__)
    assert constants["IS_X86"] == ("sse2" in get_host_cpu_features())
    assert constants["IS_ARM"] == host.IS_ARM != constants["IS_X86"]


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("+avx512f,+avx512bf16,+sse4a", True),
        ("+avx512f,+avx512bf16,-sse4a,+amx-bf16", False),
        ("-avx512f,-avx512bf16,+sse4a", False),
    ],
    ids=["Zen 4", "Sapphire Rapids", "Zen 3"],
)
def test_bfloat16_is_used_only_where_it_is_faster(monkeypatch, features, expected):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", features)
    assert runpy.run_path(host.__file__)["HAS_FAST_BFLOAT16"] == expected


def test_the_next_release_of_numba_is_excluded():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [requirement] = [r for r in map(Requirement, project["dependencies"]) if r.name == "numba"]
    assert numba.__version__ in requirement.specifier
    assert f"{numba.version_info.major}.{numba.version_info.minor + 1}" not in requirement.specifier
