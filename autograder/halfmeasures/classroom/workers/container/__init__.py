"""One Podman or Docker container for each hand-in, where there is no bubblewrap."""
