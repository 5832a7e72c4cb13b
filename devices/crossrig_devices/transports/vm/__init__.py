"""`via = "vm"`: a Linux kernel under qemu-system."""
