"""`dlatool build`. Start at `build.py`, and then read `preparing.py` and `compiling.py`."""
