"""The examples of the manual and of `--help` run, and the manual's links resolve."""

import os
import re
import shlex
import shutil

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from support import BUILT_IN, ROOT, run_command, run_python

import veronnx
from veronnx.library_converters import convert_with_library

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ROWS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
ESTIMATOR = GradientBoostingClassifier(n_estimators=3).fit(ROWS, (ROWS[:, 0] > 0).astype(int))

#: The pages whose examples record a corpus.
RECORDING_PAGES = ("operators.md", "sweep.md")

#: Options that shorten a command without changing what it does.
FAST_OPTIONS = {
    "veronnx bench": ["--time", "0.001"],
    "veronnx validate suite": ["--shard=20/100"],
    "python -m veronnx.record sklearn": ["--models=Ridge", "--problems=b-reg", "--no-timings"],
}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A working directory with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    for name in ("model.onnx", "old.onnx", "new.onnx"):
        onnx.save(convert_with_library(ESTIMATOR, ROWS, options={"zipmap": False}), name)
    frame = pd.DataFrame(ROWS, columns=list("abcd"))
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    frame.rename_axis("id").to_csv("customers.csv")
    np.save("rows.npy", ROWS)
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(ROWS, ROWS[:, 0]), 3)
    booster.save_model("model.txt")
    pd.DataFrame({"label": ESTIMATOR.predict(ROWS)}).to_csv("predictions.csv", index=False)
    for scenario_directory in ("scenarios/ridge", "fruit"):
        shutil.copytree(BUILT_IN / "sklearn_ridge", scenario_directory)
    return tmp_path


def run_example_command(line):
    words = shlex.split(line.partition(" > ")[0], comments=True)
    variables = dict(words.pop(0).split("=") for _ in range(words[0].count("=")))
    words += next(
        (options for prefix, options in FAST_OPTIONS.items() if " ".join(words).startswith(prefix)),
        [],
    )
    program = {"python": run_python, "veronnx": run_command}[words[0]]
    # onnxruntime fails some cases of the ONNX suite.
    program(
        *words[1:],
        exit_status=(0, 1) if "suite" in words and "validate" in words else 0,
        env=os.environ | variables,
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.full] * (page.name in RECORDING_PAGES))
        for page in PAGES
    ],
    ids=lambda page: page.name,
)
def test_page_examples_run(page, working_directory):
    text = page.read_text()
    # The README's examples run as pasted. Other pages may use these names without defining them.
    namespace = {}
    if page.name != "README.md":
        namespace = {"veronnx": veronnx, "estimator": ESTIMATOR}
        namespace |= dict.fromkeys(["rows", "expected", "actual"], ROWS)
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, namespace)
        for line in re.findall(r"^(?:\w+=\w+ )?(?:veronnx|python -m) .*", code, re.MULTILINE):
            run_example_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked_file = page.parent / (target or page.name)
        assert linked_file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked_file.read_text().lower()
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()


def test_help_examples_run_and_completions_list_all_commands(working_directory):
    listing = run_command("--help").stdout.partition("Commands:")[2].partition("\n\n")[0]
    names = set(re.findall(r"^  (\w+)", listing, re.MULTILINE)) - {"help"}
    assert {"validate", "run", "diff", "stats", "completions"} < names
    for shard in "12":
        run_command("validate", "-b", "cpu", "--shard", f"{shard}/2", "--out", f"shard-{shard}")
    for name in names:
        examples = run_command(name, "--help").stdout.partition("Example")[2]
        lines = re.findall(r"veronnx .*", examples)
        assert lines, name
        for line in lines:
            run_example_command(line)
    for shell in ("bash", "zsh", "fish"):
        script = run_command("completions", shell).stdout
        assert all(word in script for word in [*names, "remove-zipmap"])


def test_architecture_excerpts_match_source():
    def remove_indentation(text):
        return "\n".join(line.strip() for line in text.strip().splitlines())

    files = [*ROOT.glob("crates/*/src/**/*.rs"), *ROOT.glob("tests/random_nodes/*.py")]
    sources = [remove_indentation(file.read_text()) for file in files]
    page = (ROOT / "docs/architecture.md").read_text()
    excerpts = re.findall(r"^```(?:rust|py)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(excerpts) == 7
    for excerpt in excerpts:
        assert any(remove_indentation(excerpt) in source for source in sources), excerpt
