"""Configuration: the settings, their TOML file, and the areas."""
