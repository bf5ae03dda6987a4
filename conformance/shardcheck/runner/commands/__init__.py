"""`--impl="run:COMMAND"`: a converter's own command line, run once for each case."""
