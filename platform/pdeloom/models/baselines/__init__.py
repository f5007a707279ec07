"""The models that the two papers compare with. docs/baselines.md lists their departures."""
