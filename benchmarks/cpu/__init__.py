"""The CPU benchmark: detops beside the real peers, each in its own environment and process."""
