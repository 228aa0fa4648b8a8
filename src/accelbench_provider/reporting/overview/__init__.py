"""A report's content, apart from its format: runs, results, speed-ups, changes and costs."""
