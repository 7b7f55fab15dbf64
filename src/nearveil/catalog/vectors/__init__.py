"""Read a catalogue's vectors from files of arrays, or from a table's columns."""
