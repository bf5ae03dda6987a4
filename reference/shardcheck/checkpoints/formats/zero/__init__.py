"""DeepSpeed's ZeRO folder."""
