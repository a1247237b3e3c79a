"""A report as text, as a picture and as a web page."""
