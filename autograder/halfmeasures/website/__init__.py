"""The course site: a first page, every lesson with its outputs, the manual, and JupyterLite."""
