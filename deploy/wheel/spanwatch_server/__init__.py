"""The `spanwatch` program, and what starts it with this environment's libtorch."""
