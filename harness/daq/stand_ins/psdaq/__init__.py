"""Takes the place of SLAC's package, whose configuration modules need rogue, EPICS and a database."""
