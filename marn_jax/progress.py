"""Progress of work that is usually quick."""

import sys

from tqdm import tqdm


def slow_progress(name: str, unit: str) -> tqdm:
    """A bar that appears only once the work proves slow. A log file gets fewer updates."""
    delay, interval = (3, 0.2) if sys.stderr and sys.stderr.isatty() else (10, 10)
    return tqdm(desc=name, unit=f" {unit}", delay=delay, mininterval=interval, leave=False)
