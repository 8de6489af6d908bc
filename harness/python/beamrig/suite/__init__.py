"""The nightly set: `pytest --pyargs beamrig.suite`. With `-m smoke`, its quick part."""
