"""One engine says how a tensor came to be wrong, for the judge and for `diff`. It never changes a verdict."""
