"""Not for import: this file only gets the folder packaged."""
