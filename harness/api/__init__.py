"""The Python interface: `audit` and `assert_accurate`."""
