"""A long run of one worker, which fails if anything creeps upward."""
