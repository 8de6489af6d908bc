"""Nights and baselines: their files, their comparison, and what is shown of them. None of it needs pytest."""
