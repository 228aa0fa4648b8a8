"""Building the runner's images, with a local engine or with Cloud Build."""
