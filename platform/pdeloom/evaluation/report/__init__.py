"""One self-contained page about a model on a dataset, with its figures as CSV and JSON."""
