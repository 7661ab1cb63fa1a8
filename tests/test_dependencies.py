"""The dependency graph of the Rust crates."""

import subprocess

from support import ROOT


def list_dependencies(*options):
    """Return the name, version and features of each third-party crate in a `cargo tree`."""
    command = ["cargo", "tree", "--locked", "--prefix=none", "--format={p} {f}", *options]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return {line.removesuffix(" (*)") for line in lines if line and not line.startswith("veronnx")}


def test_cpu_runtime_embeds_without_command_line_table_or_gpu_crates():
    dependencies = list_dependencies("--package=veronnx-runtime-cpu", "--edges=normal,build")
    names = {dependency.split()[0] for dependency in dependencies}
    assert "ndarray" in names
    excluded_prefixes = ("arrow", "burn", "clap", "cubecl", "parquet", "wgpu")
    assert [name for name in names if name.startswith(excluded_prefixes)] == []


def test_command_wheel_tests_and_benchmarks_share_one_feature_set():
    """A crate with another feature is compiled again, with everything that depends on it."""
    workspace = list_dependencies("--workspace", "--edges=normal,build,dev")
    for package in ("veronnx", "veronnx-python"):
        dependencies = list_dependencies(f"--package={package}", "--edges=normal,build")
        assert dependencies - workspace == set(), package
