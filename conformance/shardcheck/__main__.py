"""Lets `python -m shardcheck` run the command line."""

from shardcheck.cli import main

if __name__ == "__main__":
    main()
