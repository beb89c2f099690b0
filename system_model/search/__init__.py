"""Questions that take many estimates: the best deployment, and what each mechanism is worth."""
