"""For each form, which view of the model each tensor of a real checkpoint is."""
