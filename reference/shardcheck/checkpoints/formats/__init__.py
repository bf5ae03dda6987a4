"""One module or folder for each format, reader beside writer. `catalogue` lists them in order."""
