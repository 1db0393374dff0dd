"""The `learned` policy: small models, fitted by `swrouter-train fit-window`, on cheap features of each turn."""
