"""Running a team's own programs, and reading what they measured."""
