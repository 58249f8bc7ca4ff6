"""The experiments of two papers, as grids of ordinary tasks."""
