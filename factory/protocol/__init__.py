"""The calls that commands make of the factory, and their answers. It is quick to import."""
