"""cuDLA, and the names of its two modes."""

HYBRID, STANDALONE = MODES = ("hybrid", "standalone")
