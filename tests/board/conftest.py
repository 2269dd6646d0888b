import pytest
from board.launching import real_board, serve
from runs.real_logs import real_logs

__all__ = ["real_board", "real_logs", "serve"]


def pytest_itemcollected(item):
    if {"real_logs", "real_hparams"} & set(item.fixturenames):
        item.add_marker(pytest.mark.framework_process)
