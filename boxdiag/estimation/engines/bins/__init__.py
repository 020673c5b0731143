"""Either model of bad rows when there are so many rows that no one of them matters."""
