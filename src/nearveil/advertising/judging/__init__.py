"""Judges whether a text is on a sensitive subject, and whether its language can be judged."""
