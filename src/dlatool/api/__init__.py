"""The Python interface, which `dlatool` itself exports. It is the only public part."""
