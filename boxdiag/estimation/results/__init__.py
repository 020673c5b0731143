"""The posteriors' result classes, with their wording, tables and plots."""
