"""What runs inside pytest. beamrig.pytest_plugin is the way in."""
