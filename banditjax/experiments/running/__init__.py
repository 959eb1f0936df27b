"""Plays the seeds that a grid lacks, on threads or on a cluster."""
