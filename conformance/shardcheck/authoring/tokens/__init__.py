"""Token shards: writing them, breaking them, and the oracle for their blocks and refusal codes."""
