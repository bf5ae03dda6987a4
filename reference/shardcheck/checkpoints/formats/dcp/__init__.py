"""torch.distributed.checkpoint's folder."""
