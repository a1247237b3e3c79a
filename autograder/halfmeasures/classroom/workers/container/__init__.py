"""One Podman or Docker container for each submission, where there is no bubblewrap."""
