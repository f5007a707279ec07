"""From a user's file or dataset to a file of predicted frames. See docs/evaluation.md."""
