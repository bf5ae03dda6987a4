"""Why an engine's logits are wrong. A cause is given only once it has been confirmed."""
