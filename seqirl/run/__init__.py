"""Run directories: their files, and loading, scoring, evaluating and reporting what they hold."""
