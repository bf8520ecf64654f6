"""The remote cache: an HTTP server or a directory that several machines share."""
