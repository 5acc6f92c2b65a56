"""The tracker, which corrects the trees after every label: its signals, and their blend."""
