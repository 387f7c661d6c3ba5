"""Users' tables and labels, turned into the numbers that the engine reads."""
