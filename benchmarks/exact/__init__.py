"""The exact solver against references, against peers, and on long records."""
