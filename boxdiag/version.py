"""The release's number, which methods paragraphs quote."""

__version__ = "0.1.0"
