"""Planning, streaming and verifying, on threads and ranks. It knows no format."""
