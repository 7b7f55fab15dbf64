"""Index, messages, client and broker. Nothing here opens a socket."""
