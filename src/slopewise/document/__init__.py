"""What a result says, apart from the format that it is said in. Knows no statistics."""
