"""Settings for pytest runs in this checkout. The options come from harness/plugin.py."""

from hypothesis import settings

pytest_plugins = ["pytester"]

# Seeded, so that a run can be repeated. `--hypothesis-profile explore` draws new examples.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("explore", derandomize=False, deadline=None, database=None)
settings.load_profile("seeded")
