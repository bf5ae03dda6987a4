"""What every package agrees on: refusals, limits, text, schemas, the operations and the protocol."""
