"""Dense layers that follow the sparse one."""
