"""A made-up log format with many runs in one file: a SQLite table of runs, steps, times and losses."""

import posixpath
import sqlite3
from contextlib import closing
from itertools import groupby

from stepsight.runs.log_format import FileGroup
from stepsight.runs.whole_files import Metric, RunLog, WholeFileFormat


class Database(WholeFileFormat):
    names_its_runs = True

    def recognise(self, path):
        return FileGroup(*posixpath.split(path)) if path.endswith(".sample-db") else None

    def peek(self, store, entries):
        return store.read(entries[0].path, 0, 6) == b"SQLite"

    def read(self, store, entries):
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(store.read(entries[0].path, 0, entries[0].size))
            rows = database.execute("select run, step, loss, time from points order by run, step").fetchall()
        for name, points in groupby(rows, lambda row: row[0]):
            _, *columns = zip(*points, strict=True)
            yield RunLog({"loss": Metric(*columns)}, name=name)


FORMAT = Database()
