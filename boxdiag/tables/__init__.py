"""The formatting of results as text, HTML, LaTeX, Markdown and CSV."""
