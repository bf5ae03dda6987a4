"""Running a distributed implementation on real processes in a gloo group."""
