"""A whole service: several workers, with gaps between their messages."""
