"""Users' files in, result tables out."""
