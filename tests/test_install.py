"""The package in a clean environment, outside the checkout."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import BUILT_IN, ROOT, run_python

SCORING = (
    "import sys, veronnx; print(veronnx.InferenceSession(sys.argv[1]).run(None, {'X': [[0] * 6]}))"
)


@pytest.fixture(autouse=True)
def disable_clippy_wrapper(monkeypatch):
    """Installations compile as they do for users."""
    monkeypatch.delenv("RUSTC_WORKSPACE_WRAPPER", raising=False)


def check_installation(source, directory):
    run_python("-m", "venv", directory / "env")
    # A file of this name must not be mistaken for the package.
    (directory / "data").mkdir()
    (directory / "data/veronnx.py").write_text("raise SystemExit(9)")

    def run_program(program, *args, cwd=directory):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        # Only veronnx's own crates are rebuilt.
        variables["CARGO_TARGET_DIR"] = str(ROOT / "target")
        command = [directory / "env/bin" / program, *args]
        return subprocess.check_output(command, cwd=cwd, env=variables, text=True)

    run_program("pip", "install", "--quiet", source)
    assert run_program("veronnx", "validate", cwd=directory / "data").count("44 pass") == 2
    assert "dtype=float32" in run_program(
        "python", "-c", SCORING, BUILT_IN / "sklearn_ridge/model.onnx"
    )
    assert list((directory / "env").rglob("veronnx/py.typed"))


@pytest.mark.full
def test_wheel_installs_module_and_command(tmp_path):
    (wheel,) = (ROOT / "target/wheels").glob("veronnx-*-abi3-*.whl")
    check_installation(wheel, tmp_path)


@pytest.mark.full
def test_pip_installs_from_git_url(tmp_path):
    check_installation(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.full
def test_cargo_installs_from_git_url(tmp_path):
    install = ["cargo", "install", "--quiet", "--locked", "--git", ROOT.as_uri(), "veronnx"]
    subprocess.check_call([*install, "--root", ".", "--target-dir", ROOT / "target"], cwd=tmp_path)
    stdout = subprocess.check_output(["bin/veronnx", "validate"], cwd=tmp_path, text=True)
    assert stdout.count("44 pass") == 2


@pytest.mark.full
def test_published_crates_build_from_packages():
    private = [f"--exclude=veronnx-{name}" for name in ("benches", "fuzz", "python")]
    command = ["cargo", "package", "--quiet", "--workspace", "--allow-dirty", *private]
    # Cargo keeps the first copy that it unpacks of each version, by the target directory's path.
    with tempfile.TemporaryDirectory() as target:
        subprocess.check_call([*command, "--target-dir", target], cwd=ROOT)
        assert list(Path(target, "package").glob("veronnx-[0-9]*.crate"))


def test_type_stubs_match_native_module(tmp_path):
    assert "Success" in run_python("-m", "mypy.stubtest", "veronnx._native", cwd=tmp_path).stdout
