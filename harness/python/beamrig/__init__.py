"""Decodes beamrig's runs, alone or inside psana. Importing it needs nothing but the standard library."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beamrig.decoding import DataError, Event, Info, load_plug_in
    from beamrig.in_psana import enable_psana
    from beamrig.reading import Run

__all__ = ["DataError", "Event", "Info", "Run", "enable_psana", "load_plug_in"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'beamrig' has no attribute '{name}'")
        module = {"Run": "reading", "enable_psana": "in_psana"}.get(name, "decoding")
        return getattr(importlib.import_module(f"beamrig.{module}"), name)
