"""What `tox -e scoreboard` runs."""
