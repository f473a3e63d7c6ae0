"""Running and keeping trained aggregators: batches, chunks and files."""
