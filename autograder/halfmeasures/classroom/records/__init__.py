"""The term's record, and what follows from it: students, standing grades and the gradebook."""
