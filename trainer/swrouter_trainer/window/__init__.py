"""Fits the `learned` window policy from labelled dialogues."""
