"""Numbers and names turned into text, HTML, LaTeX, Markdown and CSV."""
