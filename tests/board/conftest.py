from board.launching import real_board, serve
from runs.real_logs import real_logs

__all__ = ["real_board", "real_logs", "serve"]
