"""A data loader with the classes and members that the drop-in looks for. cpp/loader.cpp is its library."""
