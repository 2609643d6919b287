"""Calls of the ops as data, and the checks that every implementation must pass on them."""
