"""What the commands show in a terminal, and the report's HTML page."""
