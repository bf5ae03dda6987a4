"""Report files, side by side: as one HTML page, or as Markdown."""
