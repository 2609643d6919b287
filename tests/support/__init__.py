"""Runs other processes and compilers for tests."""
