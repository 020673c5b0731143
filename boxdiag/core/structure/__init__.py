"""What the data show of their own structure: times, trends, ties and leverage."""
