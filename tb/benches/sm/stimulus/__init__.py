"""The programs that the bench sends, and the memory that they run on."""
