"""What an implementation is written with. Nothing here refuses on its behalf."""
