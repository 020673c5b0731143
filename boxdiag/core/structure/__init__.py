"""Detection of the data's structure: times, trends, ties and leverage points."""
