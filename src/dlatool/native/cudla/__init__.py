"""cuDLA, and the names of its two modes."""

HYBRID = "hybrid"
STANDALONE = "standalone"
MODES = (HYBRID, STANDALONE)
