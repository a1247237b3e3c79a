"""Canvas by its API: fetch an assignment, work out what would change there, and post it."""
