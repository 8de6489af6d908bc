"""Phrases that the summary, the pages and the commands share."""

from collections.abc import Mapping


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def age(seconds: float) -> str:
    """templates/clock.js.j2 words it alike."""
    hours = seconds / 3600
    if hours < -1:
        return "in the future"
    return f"{max(0, int(hours))} h ago" if hours < 48 else f"{int(hours / 24)} days ago"


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [
        f"{key} {before.get(key, '(none)')} -> {after.get(key, '(none)')}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
