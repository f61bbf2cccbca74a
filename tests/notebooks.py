"""Holds the exports, the notebook and the documented queries to `report`'s figures.

It runs in a directory with a real recording in `out`, and one with disks in `disks`.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb
import nbformat
import pandas
import polars
import pyarrow.parquet
from nbclient import NotebookClient

PROFILER = os.environ["PROFILER"]


def profiler(line: str) -> str:
    return subprocess.check_output([PROFILER, *line.split()], text=True)


def report(view: str, result: str = "out") -> list[dict[str, Any]]:
    return json.loads(profiler(f"report {result} --format json --view {view}"))["rows"]


def by_function(view: str, key: str) -> dict[str, int]:
    sums: dict[str, int] = {}
    for row in report(view):
        if row[key] > 0:
            sums[row["function"]] = sums.get(row["function"], 0) + row[key]
    return sums


def with_pandas(name: str, running: bool) -> dict[str, float]:
    read = pandas.read_csv if name.endswith("csv") else pandas.read_parquet
    table = read(name).fillna({"function": ""})
    rows = table[(table.state == "running") == running]
    return rows.groupby("function").seconds.sum().to_dict()


def with_polars(name: str, running: bool) -> dict[str, float]:
    read = polars.read_csv if name.endswith("csv") else polars.read_parquet
    rows = read(name).filter((polars.col("state") == "running") == running)
    return dict(rows.group_by("function").agg(polars.sum("seconds")).rows())


def with_duckdb(name: str, running: bool) -> dict[str, float]:
    rows = f"from '{name}' where (state = 'running') = {running}"
    return dict(
        duckdb.sql(f"select function, sum(seconds) {rows} group by 1").fetchall()
    )


def check_tidy_table() -> None:
    truth = {
        True: by_function("hotspots", "self_ns"),
        False: by_function("waits", "wait_ns"),
    }
    for name in ["out.parquet", "out.csv"]:
        profiler(f"export out -o {name}")
        for read in [with_pandas, with_polars, with_duckdb]:
            for running, expected in truth.items():
                sums = read(name, running).items()
                found = {key or "": round(value * 1e9) for key, value in sums}
                assert found == expected, (name, read, found, expected)
    print(f"functions={len(truth[True])}")


def check_views() -> None:
    choices = profiler("report --help").split("--view")[1].split("--format")[0]
    views = re.findall(r"^ +- ([a-z-]+):", choices, re.MULTILINE)
    for result in ["out", "disks"]:
        for view in views:
            profiler(f"report {result} --view {view} --format parquet -o view.parquet")
            rows = pyarrow.parquet.read_table("view.parquet").to_pylist()
            for row, expected in zip(rows, report(view, result), strict=True):
                assert row.keys() == expected.keys()
                plain = [key for key in row if isinstance(expected[key], int | str)]
                assert all(row[key] == expected[key] for key in plain), (row, expected)
    print(f"views={len(views)}")


def check_queries(page: Path) -> None:
    queries = re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)
    answers = {}
    for result in ["out", "disks"]:
        profiler(f"export {result} -o {result}.parquet")
        texts = [query.replace("r000", result) for query in queries]
        answers[result] = [duckdb.sql(text).fetchall() for text in texts]
    assert all(answers["disks"])
    hottest = max(by_function("hotspots", "self_ns").items(), key=lambda pair: pair[1])
    function, seconds = answers["out"][0][0]
    assert (function, round(seconds * 1e9)) == hottest
    print(f"queries={len(queries)}")


def check_notebook(path: Path, result: str) -> None:
    os.environ["RESULT"] = result
    os.environ["PATH"] = f"{Path(PROFILER).parent}:{os.environ['PATH']}"
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, startup_timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    plots = [output for output in outputs if "image/png" in output.get("data", {})]
    print(f"plots_{result}={len(plots)}")


if __name__ == "__main__":
    project = Path(sys.argv[1])
    check_tidy_table()
    check_views()
    check_queries(project / "docs/queries.md")
    check_notebook(project / "examples/tour.ipynb", "out")
    check_notebook(project / "examples/tour.ipynb", "disks")
