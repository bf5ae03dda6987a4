"""One module for each area. A bug is an implementation that is right but for one plausible mistake."""
