"""Whole models: from the pieces that a source holds to the model, and from that to a target's pieces."""
