"""Reading and writing the bytes of real checkpoints in bounded memory. It knows no system."""
