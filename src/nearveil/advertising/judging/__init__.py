"""Decide whether a page is on a sensitive subject, such as health, and so must add no interest."""
