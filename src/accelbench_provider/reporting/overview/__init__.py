"""What a report says, apart from how it looks: runs, results, speed-ups, changes and costs."""
