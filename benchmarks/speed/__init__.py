"""The speed of every interface, beside its peers."""
