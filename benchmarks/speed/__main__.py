"""Benchmark fastmlp against other libraries, and print Markdown tables of results and targets."""

import argparse
import json
import os
import platform
import random
import re
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from joblib import cpu_count
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from benchmarks.speed import sections
from benchmarks.speed.report import draw_chart
from benchmarks.speed.startup import benchmark_startup
from benchmarks.speed.timing import THREAD_LIMITS, BenchmarkRunner

SECTIONS = {
    section.__name__.removeprefix("benchmark_"): section
    for section in (
        sections.benchmark_train,
        sections.benchmark_fit,
        sections.benchmark_options,
        sections.benchmark_bfloat16,
        sections.benchmark_special,
        sections.benchmark_predict,
        sections.benchmark_tables,
        benchmark_startup,
        sections.benchmark_memory,
        sections.benchmark_search,
    )
}
PACKAGES = ("fastmlp", "numba", "numpy", "scikit-learn", "torch", "jax", "optax", "onnxruntime")
TUNING_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", *THREAD_LIMITS)
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+sse4.2,+popcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    # Otherwise torch.compile reuses kernels cached for wider vectors, which produce NaN.
    "TORCHINDUCTOR_CACHE_DIR": str(Path(tempfile.gettempdir(), "torchinductor_avx2")),
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # XLA delegates GEMMs to YNNPACK, which ignores the ISA limit, unless fusion is disabled.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
}


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    add("--quick", action="store_true", help="smoke test: the timings are unreliable")
    add("--avx2", action="store_true", help="restrict libraries to AVX2 where possible")
    add("--seed", type=int, default=random.randrange(10**6), help="for the random shapes")
    add("--only", nargs="+", metavar="SHAPE", help="names from the tables' first column")
    add("--seconds", type=float, help="the length of a timed run: 0.3 in train, or else 0.1")
    add("--torch-compile", action="store_true", help="add it to the train section; takes minutes")
    add("--json", type=Path, metavar="FILE", help="also write the tables here")
    add("--chart", type=Path, metavar="FILE.png", help="draw the train section's ratios")
    options = parser.parse_args()
    options.sections = options.sections or list(SECTIONS)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"No section {', '.join(unknown)}. Choose from {', '.join(SECTIONS)}.")
    if options.chart and "train" not in options.sections:
        parser.error("--chart draws the train section. Add that section.")
    return options


def describe_hardware():
    cpuinfo_path = Path("/proc/cpuinfo")
    model_match = (
        re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else None
    )
    features = get_host_cpu_features()
    vectors = [name for name in ("neon", "avx2", "avx512f", "avx512bf16") if features.get(name)]
    cpu = f"{model_match[1] if model_match else platform.machine()} ({get_host_cpu_name()})"
    return ", ".join([cpu, f"{cpu_count()} cores", *vectors])


def get_versions():
    package_versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        installed = next(iter(metadata.distributions(name=package)), None)
        package_versions[package] = installed.version if installed else "absent"
    return package_versions


def main():
    options, machine, software = parse_arguments(), describe_hardware(), get_versions()
    for name in TUNING_VARIABLES:
        os.environ.pop(name, None)
    if options.avx2:
        os.environ.update(AVX2)
        machine += "; restricted to AVX2 where a library allows it (ONNX Runtime does not)"
    if options.quick:
        machine += "; a smoke test with unreliable timings"
    print(machine, ", ".join(map(" ".join, software.items())), "", sep="\n", flush=True)

    results = {"machine": machine, "versions": software, "seed": options.seed, "sections": {}}
    with BenchmarkRunner(options) as runner:
        for name in options.sections:
            effort = (0.3, 3) if name == "train" else (0.1, 2)
            seconds, runner.repeats = (0.01, 1) if options.quick else effort
            runner.seconds, start_time = options.seconds or seconds, time.monotonic()
            tables = [table for table in SECTIONS[name](runner) if table.rows]
            print(*tables or [f"The section {name} has no case to run.\n"], sep="\n", flush=True)
            print(f"{name} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)
            results["sections"][name] = [table._asdict() for table in tables]
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
            if options.chart and name == "train" and tables:
                labels = [peer.label for peer in sections.get_peers(options)]
                draw_chart(tables[0], labels, machine, options.chart)


if __name__ == "__main__":
    main()
