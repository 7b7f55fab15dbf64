"""From a catalogue to an index: the broker's work before the first query."""
