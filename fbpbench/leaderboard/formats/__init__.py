"""Tables and figures as text, markdown, LaTeX, CSV, SVG and HTML."""
