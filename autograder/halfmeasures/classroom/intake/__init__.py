"""Files in, hand-ins out: downloads and their layouts, rosters and worksheets."""
