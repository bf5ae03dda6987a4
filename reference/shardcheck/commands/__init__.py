"""digest, diff, reshard and capture, without their command line."""
