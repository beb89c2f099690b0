"""The streaming multiprocessor: engines that take commands and meet at barriers."""
