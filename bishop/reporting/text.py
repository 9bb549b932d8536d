"""Names and numbers, as the page and its figures write them."""

from bishop.intervals import Interval, wilson


def printable(text: str) -> str:
    """Control characters, and bytes of a file name that are not UTF-8, become escapes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def label(name: str, most: int = 34) -> str:
    """A name for a figure. A long one loses its middle; the tables have it whole."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"


def compact(value: float, digits: int = 3) -> str:
    """As in 15.1k."""
    value = float(f"{value:.{digits}g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def whole(value: float) -> str:
    return f"{value:,.0f}"


def exact(value: float) -> str:
    """Keeps the half of a block RAM."""
    return f"{value:,.10g}"


def percent(part: float, total: float = 1) -> str:
    return f"{part / total:.0%}" if total else "-"


def span(interval: Interval, sign: str = "") -> str:
    """Of shares, in points, as in 80.2 to 93.0."""
    return " to ".join(f"{100 * end:{sign}.1f}" for end in interval)


def with_interval(share: float, interval: Interval) -> str:
    return f"{share:.1%} ({span(interval)})"


def scored(right: int, samples: int) -> str:
    """An accuracy, with its 95% interval."""
    return with_interval(right / samples, wilson(right, samples))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"
