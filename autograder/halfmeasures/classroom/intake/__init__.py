"""Files in, submissions out: downloads and their layouts, rosters and worksheets."""
