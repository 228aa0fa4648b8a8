"""The trigger that waits for machines. It only observes: its task does the acting."""
