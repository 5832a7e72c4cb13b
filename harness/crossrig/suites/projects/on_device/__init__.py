"""Files that are sent to the device, and run there."""
