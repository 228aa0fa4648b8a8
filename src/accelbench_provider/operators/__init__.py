"""The six tasks of a group. They are thin: the deciding is done elsewhere."""
