"""`python -m amlscore`."""

from amlscore.cli import main

if __name__ == "__main__":
    main()
