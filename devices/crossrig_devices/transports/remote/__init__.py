"""What ssh and adb have in common: a device that is driven through its shell."""
