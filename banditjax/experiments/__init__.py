"""From a config to stored results. `running` imports `grid`, which imports `store` and `data`."""
