"""The pyuvm environment that every block shares."""
