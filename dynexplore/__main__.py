"""``python -m dynexplore`` is the ``dynexplore`` command."""

from dynexplore.cli import main

if __name__ == "__main__":
    main(prog_name="dynexplore")
