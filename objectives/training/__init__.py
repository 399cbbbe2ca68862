"""The trainers: the plain one, which is the reference, and the packed one, which is checked against it."""
