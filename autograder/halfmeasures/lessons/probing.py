"""Only so that lessons that are not yet in three parts still import."""

as_float64 = attempt = difference = mismatch = raised = brief = plain = own_lines = None
