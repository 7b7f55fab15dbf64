"""The people who are enrolled, and the judgement of new browsing against them."""
