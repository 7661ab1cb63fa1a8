"""Benchmarks, dumps, shards, comparisons and reports of a sweep."""

import csv
import json
import shutil
from xml.etree import ElementTree

import openpyxl
import pytest
from playwright.sync_api import sync_playwright
from support import BUILT_IN, CASES, get_results, run_command

CPU = ["--backend", "cpu"]
INJECTION_TEXT = '=1+1 <img src=x onerror="document.title=1">\x1b'


def summarize_results(results):
    return [
        (
            result["scenario"],
            result["backend"],
            result["optimized"],
            result["status"],
            result["cause"],
        )
        for result in results
    ]


@pytest.fixture(scope="module")
def report_directory(small_sweep, tmp_path_factory):
    """The reports of a timed sweep, in which one estimator's name is `INJECTION_TEXT`."""
    scenario_directory = tmp_path_factory.mktemp("scenarios")
    report_directory = tmp_path_factory.mktemp("out")
    shutil.copytree(BUILT_IN / "sklearn_ridge", scenario_directory / "a&b")
    (scenario_directory / "a&b/scenario.json").write_text(
        json.dumps({"format": 1, "estimator": INJECTION_TEXT})
    )
    options = ["--backend", "cpu,onnxruntime", "--bench", "--node-times", "--out", report_directory]
    run_command("validate", small_sweep, scenario_directory, *options, exit_status=1)
    return report_directory


def test_bench_reports_speedup_quartiles_once_per_graph(report_directory):
    results = json.loads((report_directory / "results.json").read_text())["results"]
    first, second = (
        result
        for result in results
        if result["scenario"][:5] == "Ridge" and result["backend"] == "cpu" and result["optimized"]
    )
    assert [batch["rows"] for batch in first["bench"]["batches"]] == [1, 10, 100, 1000, 10_000]
    for batch in first["bench"]["batches"]:
        assert batch["speedups"].keys() == {"library", "onnxruntime"}
        assert all(
            0 < speedup["low"] <= speedup["median"] <= speedup["high"]
            for speedup in batch["speedups"].values()
        )
    assert second["bench"] == first["bench"] | {"same_graph_as": first["scenario"]}


def test_bench_ignores_other_machine_and_respects_time_limit(small_sweep, tmp_path):
    shutil.copytree(next((small_sweep / "Ridge").iterdir()), tmp_path / "moved")
    file = tmp_path / "moved/scenario.json"
    metadata = json.loads(file.read_text())
    metadata["timings"]["machine"] = "another"
    file.write_text(json.dumps(metadata))
    result = get_results("validate", tmp_path, *CPU, "--bench", "--time-limit", "1e-9")[0]
    assert [(batch["rows"], batch["speedups"]) for batch in result["bench"]["batches"]] == [(1, {})]


def test_summary_has_opset_columns_and_escapes_names(report_directory):
    rows = list(csv.DictReader((report_directory / "summary.csv").read_text().splitlines()))
    failing = next(row for row in rows if row["options"] == "return_std=true")
    assert failing["opset 22"] == failing["opset 18"] == "differs (e<0.1)"
    assert float(failing["seconds N=100"]) > 0
    assert failing["speed over library N=100"] == ""
    passing = next(row for row in rows if row["estimator"] == "Ridge")
    assert float(passing["speed over library N=100"]) > 0
    assert rows[-1]["estimator"].startswith("'=1+1")

    sheet = list(openpyxl.load_workbook(report_directory / "summary.xlsx").active)
    assert ([cell.value for cell in sheet[0]], len(sheet) - 1) == (list(rows[0]), len(rows))
    assert (sheet[-1][0].data_type, sheet[-1][0].value[:4]) == ("s", "=1+1")
    assert (
        len(list(csv.DictReader((report_directory / "results.csv").read_text().splitlines()))) == 29
    )


def test_junit_counts_failures_and_skips(report_directory):
    suites = {
        suite.get("name"): suite
        for suite in ElementTree.parse(report_directory / "junit.xml").getroot()
    }
    counts = [int(suites["cpu"].get(name)) for name in ("tests", "failures", "skipped")]
    assert counts == [14, 4, 0]
    assert "output 'std'" in suites["cpu"].find("testcase/failure").get("message")
    assert "no converter" in suites["not recorded"].find("testcase/skipped").get("message")


def test_html_report_is_self_contained_sorted_and_filterable(report_directory):
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser") or "chromium"
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((report_directory / "report.html").as_uri())

        def get_visible_texts(selector):
            return [
                text.strip() for text in page.locator(f"{selector}:visible").all_text_contents()
            ]

        estimators = get_visible_texts("#matrix tbody th")
        assert (estimators[0], estimators[-1]) == ("BayesianRidge", "KernelRidge")
        assert any(name.startswith(INJECTION_TEXT[:-1]) for name in estimators)
        assert "return_std" in get_visible_texts("article h3")[0]
        assert "cpu over the training library" in get_visible_texts("#speed h3")
        assert page.locator("#speed .bar").count() > 30
        assert get_visible_texts("h1") == ["FAIL"]
        assert get_visible_texts("#speed .legend span") == [
            "cpu",
            "training library",
            "onnxruntime",
        ]
        assert page.locator("#speed svg polyline").count() == 6

        page.select_option("[name=category]", "failed")
        assert len(get_visible_texts("article h3")) == 2
        page.select_option("[name=category]", "")
        page.get_by_role("link", name="Ridge", exact=True).click()
        page.select_option("[name=backend]", "cpu")
        assert [name.split("/")[0] for name in get_visible_texts("article h3")] == [
            "Ridge",
            "Ridge",
        ]
        assert "onnxruntime" not in get_visible_texts("article th")
        page.locator("summary:visible", has_text="Time per node").first.click()
        assert page.locator(".share i:visible").first.bounding_box()["width"] > 100
        assert (page.title(), len(requests), errors) == ("veronnx report", 1, [])


def test_shards_merge_into_complete_results(small_sweep, tmp_path):
    expected = get_results("validate", small_sweep, *CPU, exit_status=1)
    for shard_number, exit_status in [(1, 1), (2, 0), (3, 1)]:
        shard = ["--shard", f"{shard_number}/3", "--out", tmp_path / str(shard_number)]
        run_command("validate", small_sweep, *CPU, *shard, exit_status=exit_status)
    merged = get_results("merge", *tmp_path.iterdir(), "--out", tmp_path / "all", exit_status=1)
    assert summarize_results(merged) == summarize_results(expected)
    assert "twice" in run_command("merge", tmp_path / "1", tmp_path / "all", exit_status=2).stderr
    assert (
        "uses this file"
        in run_command("merge", tmp_path / "1", "--out", tmp_path / "1", exit_status=2).stderr
    )
    assert "from 1 to N" in run_command("validate", "--shard", "0/3", exit_status=2).stderr


def test_compare_fails_only_on_regression(small_sweep, tmp_path):
    run_command("validate", small_sweep, *CPU, "--out", tmp_path, exit_status=1)
    unchanged = run_command("validate", small_sweep, *CPU, "--compare", tmp_path / "results.json")
    assert "no worse than before" in unchanged.stdout
    regressed = run_command(
        "validate", small_sweep, *CPU, "--compare", tmp_path, "--tolerance", "0", exit_status=1
    )
    assert "worse than in the earlier results, where the outcome was pass (OK)" in regressed.stdout
    assert (
        "not a result file"
        in run_command("validate", "--compare", tmp_path / "junit.xml", exit_status=2).stderr
    )


def test_results_format_1_opens():
    file = CASES / "results-format-1.json"
    expected = [result | {"diagnosis": None} for result in json.loads(file.read_text())["results"]]
    assert get_results("merge", file, exit_status=1) == expected


def test_dump_reproduces_failure_with_same_criterion(tmp_path):
    faults = CASES / "converter-faults"
    dump = tmp_path / "dump"
    before = get_results(
        "validate", faults, BUILT_IN / "sklearn_svc", *CPU, "--dump", dump, exit_status=1
    )
    after = get_results("validate", dump, *CPU, exit_status=1)
    assert len(after) == len(before) - 2
    for old, new in zip(before, after, strict=False):
        assert all(
            old.get(key) == new.get(key) for key in ("scenario", "status", "rule", "differences")
        )


def test_dump_all_does_not_replace_foreign_directory(tmp_path):
    for _ in range(2):
        run_command(
            "validate", *CPU, "--tolerance", "0.001", "--dump", tmp_path / "dump", "--dump-all"
        )
    replayed = get_results("validate", tmp_path / "dump", *CPU)
    assert (len(replayed), {result["rule"]["tolerance"] for result in replayed}) == (44, {0.001})
    shutil.copytree(BUILT_IN / "sklearn_svc", tmp_path / "user/sklearn_svc")
    options = ["--dump", tmp_path / "user", "--dump-all"]
    assert "not a dump" in run_command("validate", *CPU, *options, exit_status=2).stderr
