"""Only so that lessons that are not yet in three parts still import."""

Run = None
