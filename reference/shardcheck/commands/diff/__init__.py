"""Are two checkpoints the same, and if not, why?"""
