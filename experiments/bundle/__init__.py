"""The project as one archive for a GPU machine that has JAX and no network."""
