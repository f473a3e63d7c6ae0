"""From pixels to aligned crops: decode, detect, track, align, and simulate clips."""
