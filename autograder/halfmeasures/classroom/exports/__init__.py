"""Grades as a spreadsheet or an LMS takes them. No score is ever written as 0."""
