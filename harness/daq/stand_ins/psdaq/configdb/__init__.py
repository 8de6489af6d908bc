"""SLAC's `drp` and `drp_gpu` import a module from here for their type of detector."""
