"""One package for each learning management system (LMS)."""
