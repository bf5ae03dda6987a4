"""torch.distributed.checkpoint's folder, and how FSDP2 cuts a model."""
