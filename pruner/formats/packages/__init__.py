"""The packages in which files are shipped: wheels, tarballs and compressed files."""
