"""Networks from features to features on one grid, with one signature, and the model around them."""
