"""Finding a bare sparse layer in any trainer, and comparing it with ours."""
