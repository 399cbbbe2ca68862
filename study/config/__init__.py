"""Settings, from flags and TOML files."""
