"""What forked workers copy of a table that their parent has loaded."""
