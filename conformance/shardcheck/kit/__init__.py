"""What an adapter is written with. Nothing here refuses on an implementation's behalf."""
