"""A config, as checked grid points that a later run can recognise."""
