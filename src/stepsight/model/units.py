"""Figures as people read them."""


def duration(ms: float) -> str:
    """About three digits."""
    size = abs(ms)
    if size >= 999.5:
        return f"{ms / 1000:.{2 if size < 9995 else 1}f} s"
    if size >= 0.9995 or size == 0:
        return f"{ms:.{0 if size >= 99.95 or size == 0 else 1}f} ms"
    return f"{ms * 1000:.0f} µs"


def file_size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 999_500 else f"{size / 1e3:.0f} kB" if size >= 1000 else f"{size} bytes"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"
