"""Holds the kinds of stage: a DLA core, the two emulators, and a user's own kernel."""
