"""The event loop, processes, job slots, locks and text formatting."""
