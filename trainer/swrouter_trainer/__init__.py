"""The `swrouter-train` command and its Python API."""
