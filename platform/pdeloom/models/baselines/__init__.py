"""Published models that are more than a backbone, with a state or layers of their own."""
