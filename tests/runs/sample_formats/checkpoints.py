"""A made-up log format whose run is a tree: each `RUN/saved-STEP/progress.json` has all losses so far, but no times."""

import json
import re

from stepsight.model.errors import StepsightError
from stepsight.runs.log_format import FileGroup
from stepsight.runs.whole_files import Metric, RunLog, WholeFileFormat

PATH = re.compile(r"(?:(.*)/)?saved-(\d+)/progress\.json")


class Checkpoints(WholeFileFormat):
    is_tree = True

    def recognise(self, path):
        found = PATH.fullmatch(path)
        return FileGroup(found[1] or "") if found else None

    def read(self, store, entries):
        latest = max(entries, key=lambda entry: int(PATH.fullmatch(entry.path)[2]))
        try:
            state = json.loads(bytes(store.read(latest.path, 0, latest.size)))
        except ValueError:
            raise StepsightError(f"{latest.path} is not valid JSON.") from None
        steps = range(len(state["loss"]))
        yield RunLog({"loss": Metric(steps, state["loss"]), "lr": Metric(steps, 0.5)}, state["config"])


FORMAT = Checkpoints()
