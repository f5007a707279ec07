"""The loop, its engines, optimisers and checkpoints."""
