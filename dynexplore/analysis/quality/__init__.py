"""What is a matter of degree in a demonstration, and how suspicious that makes it."""
