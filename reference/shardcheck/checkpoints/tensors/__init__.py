"""What a checkpoint holds, and where the bytes of each box lie."""
