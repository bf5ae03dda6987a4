"""What may have been done to a tensor that kept its name. Each gives a hint's fields, or None."""
