"""Finding, loading and staging cases."""
