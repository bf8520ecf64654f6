"""Locates and classifies the device code in objects, for both links and audits."""
