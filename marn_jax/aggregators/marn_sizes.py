"""The sizes that MARN's paper leaves open."""

from marn_jax.errors import InputError


def mode_size(size: int, modes: int) -> int:
    """D/K."""
    if size % modes:
        choices = ", ".join(str(k) for k in range(1, min(size, 32) + 1) if size % k == 0)
        raise InputError(
            f"model.modes={modes} does not divide the embeddings' {size} values; "
            f"choose from {choices}"
        )
    return size // modes


def lstm_sizes(
    size: int, modes: int, layout: str, hidden: int | None, match_modes: int | None
) -> tuple[int, int, int]:
    """The paper's "2K layers", as a number of LSTM stacks, their units and their depth."""

    def stacks(modes: int) -> tuple[int, int]:
        return (modes, 2) if layout == "parallel" else (1, 2 * modes)

    def parameters(modes: int, units: int) -> int:
        count, layers = stacks(modes)
        inputs = size + units + 1 + (layers - 1) * (3 * units + 1)
        return 8 * count * units * inputs + 2 * units * size

    hidden = hidden or max(size // 4, 1)
    if match_modes is not None:
        target, candidates = parameters(match_modes, hidden), range(1, hidden * match_modes + 1)
        hidden = min(candidates, key=lambda units: abs(parameters(modes, units) - target))
    count, layers = stacks(modes)
    return count, hidden, layers
