"""The command line; the only place that defines flags."""
