"""Tables and labels in memory, and their encoding as the numbers that the engine reads."""
