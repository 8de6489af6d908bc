"""Phrases that the summary, a baseline and `beamrig diff` share."""

from collections.abc import Mapping


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [
        f"{key} {before.get(key, '(none)')} -> {after.get(key, '(none)')}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
