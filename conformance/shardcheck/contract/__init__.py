"""What the other packages agree on: requests, refusals, digests, syntax. Imports nothing else of ours."""
