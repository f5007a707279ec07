"""Our variant of LNO's three steps: pool into tokens, advance them by convolutions, spread back."""
