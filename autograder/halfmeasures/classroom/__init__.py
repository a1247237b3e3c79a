"""Many submissions: intake, isolation, workers, the gradebook, pages and exports."""
