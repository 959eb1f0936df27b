"""Users' files, as datasets and arrays."""
