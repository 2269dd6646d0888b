from runs.real_logs import real_logs

__all__ = ["real_logs"]
