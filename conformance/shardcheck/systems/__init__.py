"""A folder for each system that holds models, with its layout, its reader and its fixture."""
