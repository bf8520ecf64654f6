"""Builds the action graph of a link from the driver's jobs and the needed device inputs."""
