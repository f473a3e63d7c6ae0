"""The `marn` command, from a checkout."""

from marn_jax.cli.main import main

if __name__ == "__main__":
    main()
