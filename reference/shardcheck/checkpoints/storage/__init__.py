"""Where bytes come from and go to. No file descriptor leaves this folder."""
