"""The client's HTTP. Its logic does no I/O, so the blocking and asyncio transports share it."""
