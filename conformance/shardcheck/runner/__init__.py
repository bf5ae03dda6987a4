"""Asking an implementation: in a worker process, on ranks, or in this process."""
