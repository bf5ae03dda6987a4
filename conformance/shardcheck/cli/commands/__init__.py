"""Each module here has a Typer `app` with its commands, and imports what is heavy inside them."""
