"""The suite that users run: `pytest --pyargs cumulant.properties`."""
