"""DeepSpeed's ZeRO folder, and its universal checkpoint."""
