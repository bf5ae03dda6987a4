"""FSDP's rank files, as verl saves them."""
