"""beamrig's Python side. Importing it needs nothing but the standard library."""
