"""Networks that turn an aligned crop into a raw embedding."""
