"""The one type of posterior that every algorithm returns, and its parts."""
