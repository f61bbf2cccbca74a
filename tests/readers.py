"""Reads a result as a notebook would, and prints figures for the test to compare."""

import json
import sys
from pathlib import Path

import duckdb
import pandas
import polars

TABLES = ["threads", "ledger", "samples", "waits", "stacks", "frames"]
TABLES += ["activity", "locks", "releases", "contentions", "io", "requests", "system"]


def with_pandas(result: Path) -> list[int]:
    tables = {name: pandas.read_parquet(result / name) for name in TABLES}
    for table in tables.values():
        assert table.recording.nunique() == min(len(table), 1)
        assert all(dtype.kind not in "fu" for dtype in table.dtypes)
    samples = tables["samples"].merge(tables["stacks"], on=["recording", "stack_id"])
    in_ping = samples.functions.map(lambda functions: "ping" in functions)
    return [
        samples.weight_ns[in_ping].sum(),
        tables["frames"].query("kernel").offset.sum(),
        tables["ledger"].duration_ns.sum(),
    ]


def with_polars(result: Path) -> list[int]:
    tables = {name: polars.read_parquet(result / name) for name in TABLES}
    samples = tables["samples"].join(tables["stacks"], on="stack_id")
    in_ping = polars.col("functions").list.contains("ping")
    return [
        int(samples.filter(in_ping)["weight_ns"].sum()),
        int(tables["frames"].filter("kernel")["offset"].sum()),
        int(tables["ledger"]["duration_ns"].sum()),
    ]


def with_duckdb(result: Path) -> list[int]:
    for name in TABLES:
        duckdb.read_parquet(f"{result}/{name}/*.parquet").create_view(name)
    samples = "samples join stacks using (stack_id)"
    queries = [
        f"select sum(weight_ns) from {samples} where list_contains(functions, 'ping')",
        'select sum("offset") from frames where kernel',
        "select sum(duration_ns) from ledger",
    ]
    return [duckdb.sql(query).fetchall()[0][0] for query in queries]


def main(result: Path) -> None:
    readers = {"pandas": with_pandas, "polars": with_polars, "duckdb": with_duckdb}
    for reader, read in readers.items():
        keys = ["ping_ns", "kernel_offset", "ledger_ns"]
        for key, value in zip(keys, read(result), strict=True):
            print(f"{reader}_{key}={value}")
    start_ns = json.loads((result / "run.json").read_text())["start_unix_ns"]
    stall = pandas.read_parquet(result / "waits").query("reason == 'sleep'")
    print(f"stall_unix_ns={start_ns + stall.time_ns.item()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
