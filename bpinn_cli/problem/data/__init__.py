"""Data files, as people save them, into columns of numbers."""
