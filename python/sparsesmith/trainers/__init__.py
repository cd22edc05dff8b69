"""The drop-in: the only code that knows another project's classes. It builds on `sparsesmith.torch`."""
