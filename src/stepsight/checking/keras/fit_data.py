"""Checks the data that `fit` and `evaluate` are given: lints it, and looks for validation rows in training."""

import functools
import sys
import weakref
from importlib import import_module
from typing import Any

from stepsight.checking import leak_rule
from stepsight.checking.budget import Budget
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import leaks

# An agent calls `fit` on new data for each of its steps.
CHECKING_SHARE, FREE_CHECKING_S = 0.002, 2.0
_DATASETS = "stepsight.checking.tensorflow.datasets"
_LOADERS = (("torch.utils.data", "DataLoader"), ("keras.src.trainers.data_adapters.py_dataset_adapter", "PyDataset"),
            ("tf_keras.src.utils.data_utils", "Sequence"))  # fmt: skip


def is_tf_data(data: object) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(data, (tf.data.Dataset, tf.distribute.DistributedDataset))


def _is_loader(data: object) -> bool:
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for module, name in _LOADERS)


class FitData:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._budget = Budget(CHECKING_SHARE, FREE_CHECKING_S)
        self._linted: dict[str, weakref.WeakValueDictionary[int, Any]] = {}

    @functools.cached_property
    def _datasets(self) -> Any:
        return import_module(_DATASETS).datasets_of(self._checker)

    def inspect_fit(self, arguments: dict[str, Any], source: str | None) -> leaks.SplitHashes | None:
        if _DATASETS in sys.modules:
            self._datasets.forget_training()
        if not self._budget.is_due:
            return None
        data, validation = arguments.get("x"), arguments.get("validation_data")
        with self._budget:
            if is_tf_data(data):
                self._datasets.lint_training(data, is_read_once=arguments.get("epochs", 1) == 1)
            self._lint_loader(data, "train", source)
            if is_tf_data(validation):
                self._datasets.lint_validation(validation, source, is_sure=True)
            self._lint_loader(validation, "validation", source)
            # With weights, the same rows may serve both, as the nodes of a graph do.
            if arguments.get("sample_weight") is None and (train := leaks.table_of((data, arguments.get("y")))):
                return self._inspect_arrays(train, validation, arguments.get("validation_split"), source)
            if is_tf_data(data) and isinstance(validation, tuple | list) and (table := leaks.table_of(validation)):
                self._datasets.inspect_arrays(data, table, source)
        return None

    def inspect_evaluation(self, data: object, source: str | None, *, is_latest_model: bool) -> None:
        """The script's own call of `evaluate`, on data that it names as held out."""
        if self._budget.is_due:
            with self._budget:
                if is_tf_data(data):
                    self._datasets.lint_validation(data, source, is_sure=is_latest_model, may_be_training=True)
                self._lint_loader(data, "validation", source)

    def _inspect_arrays(
        self, train: leaks.Table, validation: object, split: Any, source: str | None
    ) -> leaks.SplitHashes | None:
        if validation is None and split:
            cut = int(len(train[0]) * (1 - split))
            if 0 < cut < len(train[0]):
                parts = [one[:cut] for one in train], [one[cut:] for one in train]
                return leaks.inspect_overlap(self._checker, *parts, source)
        elif isinstance(validation, tuple | list) and (table := leaks.table_of(validation)):
            return leaks.inspect_overlap(self._checker, train, table, source)
        return None

    def _lint_loader(self, data: Any, role: str, source: str | None) -> None:
        linted = self._linted.setdefault(role, weakref.WeakValueDictionary())
        if not _is_loader(data) or id(data) in linted:
            return
        linted[id(data)] = data
        if role == "validation" and id(data) in self._linted.get("train", ()):
            evidence = "The validation data is the training data itself, so the validation score is too good."
            advice = "Validate on data that is kept out of training."
            self._checker.report(leak_rule.RULE, "error", evidence, advice, source=source)
            return
        self._checker.report_lints(import_module("stepsight.checking.keras.loader_lints").lint(data, role, source))
