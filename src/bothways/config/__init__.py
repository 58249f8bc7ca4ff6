"""The settings of a classifier, and the task file that stores them."""
