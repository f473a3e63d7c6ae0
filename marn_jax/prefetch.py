"""Overlaps the making of a stream's next item with the use of this one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None. An error is raised where its item would have come."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def blocks_ahead[Item](items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    """The items in lists of up to `size`, each made while the one before is used."""
    return one_ahead(map(list, batched(items, size)))
