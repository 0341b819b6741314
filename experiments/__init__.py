"""The commands. Their flags and the files they write are public; their Python is not."""

__all__: list[str] = []
