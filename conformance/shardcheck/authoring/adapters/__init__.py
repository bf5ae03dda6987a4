"""The oracle for adapters: for each container, making valid files and finding the codes of damaged ones."""
