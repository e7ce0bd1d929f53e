"""Replays recorded demand under the retention rule and its rivals."""
