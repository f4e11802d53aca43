"""The places where a loadable can run, behind one Session protocol."""
