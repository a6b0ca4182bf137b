import pytest

from fastmlp import memory

GB = 2**30


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/jobs/one", {"jobs/one/memory.max": "max", "jobs/memory.max": GB}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GB}),
    ],
)
def test_cgroup_limit_bounds_memory(tmp_path, monkeypatch, membership, limits):
    for name, content in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "get_total_memory", memory.get_total_memory.__wrapped__)
    assert GB / 2 < memory.get_usable_memory() < GB
    assert memory.get_total_memory() == GB


def test_resource_limit_bounds_usable_memory(monkeypatch):
    resource = pytest.importorskip("resource", reason="Windows has no RLIMIT_AS")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (3 * GB, resource.RLIM_INFINITY))
    assert 0 < memory.get_usable_memory() < GB


def test_total_memory_without_a_cgroup_matches_psutil(tmp_path, monkeypatch):
    psutil = pytest.importorskip("psutil")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "absent")
    assert memory.get_total_memory.__wrapped__() == psutil.virtual_memory().total
